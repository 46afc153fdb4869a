//! The spellings of a secret.

use aho_corasick::{AhoCorasick, MatchKind};
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, SHA512, digest};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use md5::{Digest, Md5};

use crate::{Error, Result};

/// Shorter pieces of base64 turn up by chance.
const SHORTEST_BASE64: usize = 6;

pub(super) struct Forms {
    automaton: AhoCorasick,
    names: Vec<String>,
}

impl Forms {
    pub(super) fn of(secret: &[u8], digests: bool) -> Result<Self> {
        // A file that holds a secret often has a byte-order mark or a final line break that the value lacks.
        let bare = secret.strip_prefix("\u{feff}".as_bytes()).unwrap_or(secret).trim_ascii();
        if bare.is_empty() {
            return Err(Error::Missing("the secret is empty, so there is nothing to search for".to_owned()));
        }
        let mut variants = vec![bare.to_vec()];
        if let Ok(text) = str::from_utf8(bare) {
            variants.push(text.replace("\r\n", "\n").into());
        }
        variants.dedup();

        let mut forms: Vec<(String, Vec<u8>)> = Vec::new();
        for variant in &variants {
            forms.push(("raw".to_owned(), variant.clone()));
            forms.extend(json_escaped(variant).map(|text| ("JSON-escaped".to_owned(), text.into())));
            forms.extend(encoded(variant).map(|(name, text)| (name.to_owned(), text.into())));
        }
        if digests {
            let lines = variants.iter().map(|variant| [variant, &b"\n"[..]].concat());
            for (algorithm, hash) in
                variants.iter().cloned().chain(lines).chain([secret.to_vec()]).flat_map(|it| hashes(&it))
            {
                forms.extend(encoded(&hash).map(|(name, text)| (format!("{algorithm} as {name}"), text.into())));
                forms.push((algorithm.to_owned(), hash));
            }
        }
        let (names, patterns): (_, Vec<_>) = forms.into_iter().unzip();
        let automaton = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostFirst)
            .build(patterns)
            .map_err(std::io::Error::other)?;
        Ok(Self { automaton, names })
    }

    /// Where the first spelling starts in `bytes`, and its name.
    pub(super) fn find(&self, bytes: &[u8]) -> Option<(usize, &str)> {
        self.automaton.find(bytes).map(|found| (found.start(), self.names[found.pattern()].as_str()))
    }

    pub(super) fn shortest(&self) -> usize {
        self.automaton.min_pattern_len()
    }

    pub(super) fn longest(&self) -> usize {
        self.automaton.max_pattern_len()
    }

    /// `text` without the secret, which may be part of a file's name or of a key.
    pub(super) fn hide(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.automaton.replace_all_bytes(text.as_bytes(), &vec!["(secret)"; self.names.len()]))
            .into_owned()
    }
}

/// As Rust, Go and Python write it, and escaped twice, as in a log line that quotes JSON.
fn json_escaped(secret: &[u8]) -> impl Iterator<Item = String> {
    let escape = |text: &str| {
        serde_json::to_string(text).map(|quoted| quoted[1..quoted.len() - 1].to_owned()).unwrap_or_default()
    };
    let once = str::from_utf8(secret).map(escape).unwrap_or_default();
    let with_codes = |is_coded: fn(char) -> bool| -> String {
        let code = |it: char| it.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect();
        once.chars().map(|it| if is_coded(it) { code(it) } else { it.to_string() }).collect()
    };
    let spellings =
        [with_codes(|it| "<>&\u{2028}\u{2029}".contains(it)), with_codes(|it| !it.is_ascii()), once.clone()];
    spellings.into_iter().flat_map(move |text| [escape(&text), text]).filter(|text| !text.is_empty())
}

fn encoded(bytes: &[u8]) -> impl Iterator<Item = (&'static str, String)> {
    let mut found = vec![("hex", hex::encode(bytes)), ("hex", hex::encode_upper(bytes))];
    // Inside longer data the secret can start at any of three offsets. The characters at each end mix in its neighbours.
    for offset in 0..3 {
        let shifted = [&[0, 0][..offset], bytes].concat();
        for text in [STANDARD_NO_PAD.encode(&shifted), URL_SAFE_NO_PAD.encode(&shifted)] {
            let own = text.get((offset * 8).div_ceil(6)..shifted.len() * 8 / 6);
            found.extend(own.filter(|own| own.len() >= SHORTEST_BASE64).map(|own| ("base64", own.to_owned())));
        }
    }
    found.into_iter()
}

fn hashes(bytes: &[u8]) -> [(&'static str, Vec<u8>); 4] {
    let sha = |algorithm| digest(algorithm, bytes).as_ref().to_vec();
    [
        ("MD5", Md5::digest(bytes).to_vec()),
        ("SHA-1", sha(&SHA1_FOR_LEGACY_USE_ONLY)),
        ("SHA-256", sha(&SHA256)),
        ("SHA-512", sha(&SHA512)),
    ]
}
