//! The forms and parts of the secrets that can be searched for without decoding anything.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, SHA512, digest};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use encoding_rs::{
    BIG5, EUC_KR, Encoding, GBK, ISO_8859_2, ISO_8859_15, SHIFT_JIS, UTF_16BE, UTF_16LE,
    WINDOWS_1250, WINDOWS_1251, WINDOWS_1252,
};
use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};
use md5::{Digest, Md5};
use regex::bytes::Regex;

use super::escapes;
use super::layout::{self, Layouts};
use super::needles::Needles;
use super::secret::Secret;
use crate::error::{Error, Result};

pub(super) const RAW: &str = "raw";
pub(super) const REFORMATTED: &str = "reformatted";

/// Shorter pieces of base64 turn up by chance.
const MIN_BASE64_LENGTH: usize = 6;
/// A longer secret gets fewer forms, to save memory. Its base64 and UTF-16 are found by decoding.
const LARGE_SECRET: usize = 64 << 10;

const LEGACY_ENCODINGS: [&Encoding; 9] = [
    WINDOWS_1250,
    WINDOWS_1251,
    WINDOWS_1252,
    ISO_8859_2,
    ISO_8859_15,
    SHIFT_JIS,
    GBK,
    BIG5,
    EUC_KR,
];

static PRIVATE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----([A-Za-z0-9+/=\s]{40,})-----END")
        .expect("the pattern is valid")
});

pub(super) struct Forms {
    /// The forms that must match byte for byte.
    exact: Needles,
    /// The name of each exact form and the number of its secret, by its index.
    names: Vec<(String, usize)>,
    /// The name of each secret, by its number.
    pub(super) sources: Vec<Option<String>>,
    /// The texts that are also found when they were reformatted.
    layouts: Layouts,
    min_length: usize,
}

/// A form that was found.
pub(super) struct Found<'a> {
    pub(super) range: Range<usize>,
    pub(super) form: &'a str,
    /// The number of the secret.
    pub(super) secret: usize,
}

/// The name of a form, and its bytes.
type Form = (String, Vec<u8>);

impl Forms {
    pub(super) fn of(secrets: &[Secret]) -> Result<Self> {
        let mut exact = Vec::new();
        let mut texts = Vec::new();
        for (number, secret) in secrets.iter().enumerate() {
            if secret.is_empty() {
                return Err(Error::Missing(
                    "the secret is empty, so there is nothing to search for".to_owned(),
                ));
            }
            let (forms, spellings) = forms_of(secret);
            exact.extend(
                forms
                    .into_iter()
                    .map(|(name, bytes)| ((name, number), bytes)),
            );
            texts.extend(spellings.into_iter().map(|text| (text, number)));
        }
        texts.sort();
        texts.dedup_by(|later, first| later.0 == first.0);

        // Where two forms have the same bytes, the first one stays, since its name is the simplest.
        let mut seen = HashSet::new();
        exact.retain(|(_, bytes)| seen.insert(digest(&SHA256, bytes).as_ref().to_vec()));

        let exact_lengths = exact.iter().map(|(_, bytes)| bytes.len());
        let text_lengths = texts.iter().map(|(text, _)| layout::min_length(text));
        let min_length = exact_lengths.chain(text_lengths).min().unwrap_or_default();
        let (names, exact) = exact.into_iter().unzip();
        Ok(Self {
            exact: Needles::new(exact)?,
            names,
            sources: secrets.iter().map(|secret| secret.name.clone()).collect(),
            layouts: Layouts::new(texts)?,
            min_length,
        })
    }

    pub(super) fn find(&self, bytes: &[u8]) -> Option<Found<'_>> {
        if bytes.len() < self.min_length {
            return None;
        }
        if let Some((index, range)) = self
            .exact
            .find_map(bytes, |index, range| Some((index, range)))
        {
            let (form, secret) = &self.names[index];
            return Some(Found {
                range,
                form,
                secret: *secret,
            });
        }
        let (range, secret) = self.layouts.find(bytes)?;
        Some(Found {
            range,
            form: REFORMATTED,
            secret,
        })
    }

    /// The length of the shortest form.
    pub(super) fn min_length(&self) -> usize {
        self.min_length
    }
}

/// The forms that must match exactly, and the texts that may have been reformatted.
fn forms_of(secret: &Secret) -> (Vec<Form>, Vec<Vec<u8>>) {
    let mut exact = Vec::new();
    let mut texts = Vec::new();
    let readings = [secret.trimmed().to_vec()]
        .into_iter()
        .chain(as_utf8(&secret.bytes));
    for text in readings.flat_map(variants) {
        exact.extend(exact_forms(&text));
        if secret.digests {
            exact.extend(digests(&text));
            exact.extend(digests(&[text.as_slice(), b"\n"].concat()));
        }
        texts.extend(private_keys(&text));
        texts.extend(legacy_encodings(&text));
        texts.extend(after_yaml_escapes(&text));
        texts.push(text);
    }
    if secret.digests {
        exact.extend(digests(&secret.bytes));
    }
    // The search undoes all escapes, including those that are part of a secret.
    let unescaped = |text: &Vec<u8>| escapes::undo_levels(text, escapes::MAX_LEVELS).into_owned();
    texts.extend(Vec::from_iter(texts.iter().map(unescaped)));
    (exact, texts)
}

/// What a secret that is no UTF-8 text may stand for. Terraform stores text only as UTF-8.
fn as_utf8(secret: &[u8]) -> Vec<Vec<u8>> {
    if (str::from_utf8(secret).is_ok() && !secret.contains(&0)) || secret.len() > LARGE_SECRET {
        return Vec::new();
    }
    let encodings = LEGACY_ENCODINGS.into_iter().chain([UTF_16LE, UTF_16BE]);
    let texts =
        encodings.filter_map(|it| it.decode_without_bom_handling_and_without_replacement(secret));
    texts
        .map(|text| text.trim().as_bytes().to_vec())
        .filter(|text| !text.is_empty())
        .collect()
}

/// The secret, and what a change of line breaks or of Unicode normalization makes of it. Terraform
/// turns every string into NFC.
fn variants(secret: Vec<u8>) -> Vec<Vec<u8>> {
    let Ok(text) = str::from_utf8(&secret) else {
        return vec![secret];
    };
    let mut variants = Vec::new();
    for text in [text, &text.replace("\r\n", "\n")] {
        let composed = ComposingNormalizerBorrowed::new_nfc().normalize(text);
        let decomposed = DecomposingNormalizerBorrowed::new_nfd().normalize(text);
        for variant in [text, &composed, &decomposed] {
            let variant = variant.as_bytes().to_vec();
            if !variants.contains(&variant) {
                variants.push(variant);
            }
        }
    }
    variants
}

fn exact_forms(secret: &[u8]) -> Vec<Form> {
    let mut forms = vec![(RAW.to_owned(), secret.to_vec())];
    forms.extend(hex_and_base64(secret));
    // A decoder cannot recognise UTF-16 that has no ASCII in it.
    if let Ok(text) = str::from_utf8(secret)
        && secret.len() <= LARGE_SECRET
    {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes = text.encode_utf16().flat_map(to_bytes).collect();
            forms.push(("UTF-16".to_owned(), bytes));
        }
    }
    forms
}

/// What `textencodebase64` makes of a secret that is not ASCII, before the base64.
fn legacy_encodings(secret: &[u8]) -> Vec<Vec<u8>> {
    let Some(text) = small_non_ascii_text(secret) else {
        return Vec::new();
    };
    let mut encoded = Vec::new();
    for encoding in LEGACY_ENCODINGS {
        let (bytes, _, is_lossy) = encoding.encode(text);
        if !is_lossy {
            encoded.push(bytes.into_owned());
        }
    }
    encoded
}

/// What a secret becomes when YAML escapes it and we undo the escapes.
///
/// In YAML `\xe9` is a character and `\_` is a no-break space. We read them as a byte and as `_`.
fn after_yaml_escapes(secret: &[u8]) -> Vec<Vec<u8>> {
    let Some(text) = small_non_ascii_text(secret) else {
        return Vec::new();
    };
    let text = text.replace('\u{a0}', "_");
    // Terraform escapes only the control characters that way. PyYAML escapes all of Latin-1.
    vec![as_bytes_below(&text, 0xa0), as_bytes_below(&text, 0x100)]
}

/// `text` as UTF-8, except that each character below `limit` is a single byte.
fn as_bytes_below(text: &str, limit: u32) -> Vec<u8> {
    let mut bytes = Vec::new();
    for character in text.chars() {
        if u32::from(character) < limit {
            bytes.push(character as u8);
        } else {
            bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }
    bytes
}

fn small_non_ascii_text(secret: &[u8]) -> Option<&str> {
    if secret.is_ascii() || secret.len() > LARGE_SECRET {
        return None;
    }
    str::from_utf8(secret).ok()
}

fn hex_and_base64(bytes: &[u8]) -> Vec<Form> {
    let mut forms = vec![
        ("hex".to_owned(), hex::encode(bytes).into()),
        ("hex".to_owned(), hex::encode_upper(bytes).into()),
    ];
    if bytes.len() > LARGE_SECRET {
        return forms;
    }
    // Inside longer data, the secret can start at any of three offsets.
    for offset in 0..3 {
        let shifted = [&[0, 0][..offset], bytes].concat();
        // The digits at each end also depend on the neighbouring bytes, so they are left out.
        let start = (offset * 8).div_ceil(6);
        let end = shifted.len() * 8 / 6;
        for engine in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
            if let Some(digits) = engine.encode(&shifted).get(start..end)
                && digits.len() >= MIN_BASE64_LENGTH
            {
                forms.push(("base64".to_owned(), digits.into()));
            }
        }
    }
    forms
}

fn digests(bytes: &[u8]) -> Vec<Form> {
    let sha = |algorithm| digest(algorithm, bytes).as_ref().to_vec();
    let hashes = [
        ("MD5", Md5::digest(bytes).to_vec()),
        ("SHA-1", sha(&SHA1_FOR_LEGACY_USE_ONLY)),
        ("SHA-256", sha(&SHA256)),
        ("SHA-512", sha(&SHA512)),
    ];
    let mut forms = Vec::new();
    for (algorithm, hash) in hashes {
        for (encoding, text) in hex_and_base64(&hash) {
            forms.push((format!("{algorithm} as {encoding}"), text));
        }
        forms.push((algorithm.to_owned(), hash));
    }
    forms
}

/// The base64 of each PEM private key, which is the key even without the lines around it.
fn private_keys(secret: &[u8]) -> Vec<Vec<u8>> {
    PRIVATE_KEY
        .captures_iter(secret)
        .map(|captures| captures[1].trim_ascii().to_vec())
        .collect()
}
