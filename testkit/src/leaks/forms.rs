//! The spellings of the secrets that can be searched for without decoding anything.

use std::collections::HashSet;
use std::ops::Range;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, SHA512, digest};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use encoding_rs::{
    BIG5, EUC_KR, GBK, ISO_8859_2, ISO_8859_15, SHIFT_JIS, WINDOWS_1250, WINDOWS_1251, WINDOWS_1252,
};
use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};
use md5::{Digest, Md5};

use super::layout::{self, Layouts};
use super::needles::Needles;
use super::{Secret, escapes, parts};
use crate::{Error, Result};

pub(super) const RAW: &str = "raw";
pub(super) const REFORMATTED: &str = "reformatted";

/// Shorter pieces of base64 turn up by chance.
const SHORTEST_BASE64: usize = 6;
/// A longer secret gets fewer spellings, to save memory. Its base64 and UTF-16 are found by decoding.
const LONG: usize = 64 << 10;

pub(super) struct Forms {
    exact: Needles,
    names: Vec<String>,
    layouts: Layouts,
    shortest: usize,
}

impl Forms {
    pub(super) fn of(secrets: &[Secret]) -> Result<Self> {
        let mut exact = Vec::new();
        let mut texts = Vec::new();
        for secret in secrets {
            let bare = secret.bare();
            if bare.is_empty() {
                return Err(Error::Missing(
                    "the secret is empty, so there is nothing to search for".to_owned(),
                ));
            }
            let values = if secret.values {
                parts::values(bare)
            } else {
                Vec::new()
            };
            for text in [bare.to_vec()].into_iter().chain(values).flat_map(variants) {
                exact.extend(spellings(&text));
                if secret.digests {
                    exact.extend(digests(&text).chain(digests(&[&text, &b"\n"[..]].concat())));
                }
                texts.extend(
                    parts::private_keys(&text)
                        .into_iter()
                        .chain(legacy_encodings(&text))
                        .chain(after_yaml(&text)),
                );
                texts.push(text);
            }
            if secret.digests {
                exact.extend(digests(&secret.bytes));
            }
        }
        let unescaped = texts
            .iter()
            .map(|text| escapes::undo_levels(text, escapes::DEEPEST).into_owned());
        let mut texts: Vec<_> = unescaped.chain(texts.iter().cloned()).collect();
        texts.sort();
        texts.dedup();

        // The first name of a spelling is the plainest.
        let mut known = HashSet::new();
        exact.retain(|(_, bytes)| known.insert(digest(&SHA256, bytes).as_ref().to_vec()));
        let lengths = exact
            .iter()
            .map(|(_, bytes)| bytes.len())
            .chain(texts.iter().map(|it| layout::shortest(it)));
        let shortest = lengths.min().unwrap_or_default();
        let (names, exact) = exact.into_iter().unzip();
        Ok(Self {
            exact: Needles::new(exact)?,
            names,
            layouts: Layouts::new(texts)?,
            shortest,
        })
    }

    /// Where a spelling is in `bytes`, and its name.
    pub(super) fn find(&self, bytes: &[u8]) -> Option<(Range<usize>, &str)> {
        if bytes.len() < self.shortest {
            return None;
        }
        let exact = self.exact.find_map(bytes, |index, range| {
            Some((range, self.names[index].as_str()))
        });
        exact.or_else(|| Some((self.layouts.find(bytes)?, REFORMATTED)))
    }

    pub(super) fn shortest(&self) -> usize {
        self.shortest
    }
}

/// The secret, and what a change of line breaks or of Unicode form makes of it. Terraform turns every string into NFC.
fn variants(secret: Vec<u8>) -> Vec<Vec<u8>> {
    let Ok(text) = str::from_utf8(&secret) else {
        return vec![secret];
    };
    let mut variants = Vec::new();
    for text in [text, &text.replace("\r\n", "\n")] {
        let composed = ComposingNormalizerBorrowed::new_nfc().normalize(text);
        let decomposed = DecomposingNormalizerBorrowed::new_nfd().normalize(text);
        for variant in [text, &composed, &decomposed].map(|it| it.as_bytes().to_vec()) {
            if !variants.contains(&variant) {
                variants.push(variant);
            }
        }
    }
    variants
}

fn spellings(secret: &[u8]) -> Vec<(String, Vec<u8>)> {
    let mut found = vec![(RAW, secret.to_vec())];
    found.extend(encoded(secret));
    // A decoder cannot recognise UTF-16 that has no ASCII in it.
    if let Ok(text) = str::from_utf8(secret)
        && secret.len() <= LONG
    {
        found.push((
            "UTF-16",
            text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ));
        found.push((
            "UTF-16",
            text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ));
    }
    found
        .into_iter()
        .map(|(name, bytes)| (name.to_owned(), bytes))
        .collect()
}

/// What `textencodebase64` makes of a secret that is not ASCII, before the base64.
fn legacy_encodings(secret: &[u8]) -> Vec<Vec<u8>> {
    let text = str::from_utf8(secret)
        .ok()
        .filter(|text| !text.is_ascii() && text.len() <= LONG);
    let Some(text) = text else { return Vec::new() };
    [
        WINDOWS_1250,
        WINDOWS_1251,
        WINDOWS_1252,
        ISO_8859_2,
        ISO_8859_15,
        SHIFT_JIS,
        GBK,
        BIG5,
        EUC_KR,
    ]
    .into_iter()
    .map(|encoding| encoding.encode(text))
    .filter_map(|(bytes, _, is_lossy)| (!is_lossy).then(|| bytes.into_owned()))
    .collect()
}

/// What our reading of YAML's escapes makes of a secret. There `\xe9` is a character, and `\_` a no-break space.
fn after_yaml(secret: &[u8]) -> Vec<Vec<u8>> {
    let text = str::from_utf8(secret)
        .ok()
        .filter(|text| !text.is_ascii() && text.len() <= LONG);
    let Some(text) = text.map(|text| text.replace('\u{a0}', "_")) else {
        return Vec::new();
    };
    let with_bytes_below = |limit: u32| {
        let spell = |it: char| {
            if u32::from(it) < limit {
                vec![it as u8]
            } else {
                it.to_string().into_bytes()
            }
        };
        text.chars().flat_map(spell).collect()
    };
    // Terraform escapes only control characters that way, and PyYAML all of Latin-1.
    vec![with_bytes_below(0xa0), with_bytes_below(0x100)]
}

fn encoded(bytes: &[u8]) -> Vec<(&'static str, Vec<u8>)> {
    let mut found = vec![
        ("hex", hex::encode(bytes).into()),
        ("hex", hex::encode_upper(bytes).into()),
    ];
    if bytes.len() > LONG {
        return found;
    }
    // Inside longer data the secret can start at any of three offsets. The characters at each end mix in its neighbours.
    for offset in 0..3 {
        let shifted = [&[0, 0][..offset], bytes].concat();
        for text in [
            STANDARD_NO_PAD.encode(&shifted),
            URL_SAFE_NO_PAD.encode(&shifted),
        ] {
            let own = text.get((offset * 8).div_ceil(6)..shifted.len() * 8 / 6);
            found.extend(
                own.filter(|own| own.len() >= SHORTEST_BASE64)
                    .map(|own| ("base64", own.into())),
            );
        }
    }
    found
}

fn digests(bytes: &[u8]) -> impl Iterator<Item = (String, Vec<u8>)> + use<> {
    let sha = |algorithm| digest(algorithm, bytes).as_ref().to_vec();
    let hashes = [
        ("MD5", Md5::digest(bytes).to_vec()),
        ("SHA-1", sha(&SHA1_FOR_LEGACY_USE_ONLY)),
        ("SHA-256", sha(&SHA256)),
        ("SHA-512", sha(&SHA512)),
    ];
    hashes.into_iter().flat_map(|(algorithm, hash)| {
        let texts = encoded(&hash)
            .into_iter()
            .map(move |(name, text)| (format!("{algorithm} as {name}"), text));
        texts.chain([(algorithm.to_owned(), hash)])
    })
}
