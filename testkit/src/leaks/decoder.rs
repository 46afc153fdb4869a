//! Peels escapes, base64, archives and UTF-16 off some bytes, and looks for the secrets in each layer.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, Read};
use std::ops::Range;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use encoding_rs::{UTF_16BE, UTF_16LE};

use super::archive::Archive;
use super::escapes;
use super::forms::{Forms, RAW, REFORMATTED};

/// The most layers of base64, archives and UTF-16 that are opened.
pub(super) const DEEPEST: usize = 16;
/// The most bytes of one layer that are held in memory.
pub(super) const LARGEST: usize = 256 << 20;
pub(super) const TOO_DEEP: &str = "it is encoded too many times over";

/// No archive is shorter, and one may be shorter than the secret in it.
const SHORTEST_ARCHIVE: usize = 20;
/// Shorter runs of base64 are mostly words.
const SHORTEST_RUN: usize = 8;
/// A line of base64 that is this long may go on in the next line.
const SHORTEST_WRAPPED_LINE: usize = 32;

/// The most bytes that are read as UTF-16 although they do not look like it.
const LONGEST_GUESS: usize = 16 << 10;

const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(super) struct Decoder<'a> {
    forms: &'a Forms,
    /// The reasons why some layers could not be opened.
    pub(super) obstacles: BTreeSet<String>,
}

pub(super) struct Hit {
    /// Where the secret, or the layer that holds it, is.
    pub(super) range: Range<usize>,
    /// How it is spelled, and then the layers around it, from the inside out.
    layers: Vec<String>,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(forms: &'a Forms) -> Self {
        Self {
            forms,
            obstacles: BTreeSet::new(),
        }
    }

    pub(super) fn find(&mut self, bytes: &[u8]) -> Option<Hit> {
        self.layer(bytes, 0)
    }

    /// The form of a secret that is in `bytes` as they are.
    pub(super) fn find_undecoded(&self, bytes: &[u8]) -> Option<&'a str> {
        self.forms.find(bytes).map(|(_, form)| form)
    }

    /// `text` without the secrets, which may be part of a file's name or of a key.
    pub(super) fn hide(&self, text: &[u8]) -> String {
        let mut decoder = Self::new(self.forms);
        let mut hidden = Vec::new();
        let mut rest = text;
        while let Some(Hit { range, .. }) = decoder.find(rest) {
            // A hit is not always the first one.
            hidden.extend([self.hide(&rest[..range.start]), "(secret)".to_owned()]);
            rest = &rest[range.end..];
        }
        hidden.concat() + &String::from_utf8_lossy(rest)
    }

    fn layer(&mut self, bytes: &[u8], depth: usize) -> Option<Hit> {
        if bytes.len() < self.shortest() {
            return None;
        }
        if depth > DEEPEST {
            self.obstacles.insert(TOO_DEEP.to_owned());
            return None;
        }
        if memchr::memchr(0, bytes).is_none() {
            return self
                .text(bytes, depth)
                .or_else(|| self.archives(bytes, depth));
        }
        if let Some((range, form)) = self.forms.find(bytes) {
            return Some(Hit {
                range,
                layers: vec![form.to_owned()],
            });
        }
        // Text has no zero byte, and UTF-16 has no three in a row. Decoding only the parts between them saves time.
        (self.parts(bytes, &[0], |decoder, part| decoder.text(part, depth)))
            .or_else(|| self.archives(bytes, depth))
            .or_else(|| self.parts(bytes, &[0; 3], |decoder, part| decoder.utf16(part, depth)))
    }

    /// Searches the parts of `bytes` between separators.
    fn parts(
        &mut self,
        bytes: &[u8],
        separator: &[u8],
        search: impl Fn(&mut Self, &[u8]) -> Option<Hit>,
    ) -> Option<Hit> {
        let shortest = self.shortest();
        let mut start = 0;
        for end in memchr::memmem::find_iter(bytes, separator).chain([bytes.len()]) {
            if end - start >= shortest
                && let Some(hit) = search(self, &bytes[start..end])
            {
                return Some(Hit {
                    range: start + hit.range.start..start + hit.range.end,
                    ..hit
                });
            }
            start = end + separator.len();
        }
        None
    }

    fn shortest(&self) -> usize {
        self.forms.shortest().min(SHORTEST_ARCHIVE)
    }

    /// Searches after each level of escapes. Base64 waits for the last, where none of its characters is escaped.
    fn text(&mut self, bytes: &[u8], depth: usize) -> Option<Hit> {
        let mut text = Cow::Borrowed(bytes);
        for level in 0..=escapes::DEEPEST {
            if let Some((range, form)) = self.forms.find(&text) {
                return Some(
                    Hit {
                        range,
                        layers: vec![form.to_owned()],
                    }
                    .before_unescaping(bytes, level),
                );
            }
            match escapes::undo(&text) {
                Some(plain) => text = Cow::Owned(plain),
                None => {
                    let hit = self
                        .base64(&text, depth)
                        .map(|hit| hit.before_unescaping(bytes, level));
                    return hit.or_else(|| self.beside_percent_signs(bytes));
                }
            }
        }
        self.obstacles.insert(TOO_DEEP.to_owned());
        None
    }

    /// A `%` at the secret's edge can pass for URL encoding, and take two characters with it.
    fn beside_percent_signs(&self, bytes: &[u8]) -> Option<Hit> {
        memchr::memchr(b'%', bytes)?;
        let levels = std::iter::successors(escapes::undo_backslashes(bytes), |text| {
            escapes::undo_backslashes(text)
        });
        let form = levels
            .take(escapes::DEEPEST)
            .find_map(|text| self.find_undecoded(&text))?;
        Some(Hit {
            range: 0..bytes.len(),
            layers: vec![form.to_owned(), escapes::BACKSLASH.to_owned()],
        })
    }

    fn base64(&mut self, text: &[u8], depth: usize) -> Option<Hit> {
        let shortest = SHORTEST_RUN.max(self.shortest() * 4 / 3);
        base64_runs(text)
            .filter(|run| run.len() >= shortest)
            .find_map(|run| {
                let digits: Vec<u8> = (text[run.clone()].iter())
                    .filter(|byte| !byte.is_ascii_whitespace())
                    .map(|&byte| match byte {
                        b'-' => b'+',
                        b'_' => b'/',
                        _ => byte,
                    })
                    .collect();
                // What comes before the base64 may look like more of it, so it can start at any of four offsets.
                let hit = (0..4).find_map(|offset| {
                    let digits = &digits[offset..];
                    let whole = digits.len() - usize::from(digits.len() % 4 == 1);
                    self.layer(&LENIENT.decode(&digits[..whole]).ok()?, depth + 1)
                })?;
                Some(hit.inside("base64", run))
            })
    }

    fn archives(&mut self, bytes: &[u8], depth: usize) -> Option<Hit> {
        let mut rest = bytes;
        while let Some((offset, archive)) = Archive::within(rest) {
            rest = &rest[offset..];
            let start = bytes.len() - rest.len();
            let mut hit = None;
            let mut is_real = start == 0;
            let opened = archive.open_first(&mut rest, &mut |_, member| {
                let mut content = Vec::new();
                let read = member.take(LARGEST as u64).read_to_end(&mut content);
                // Machine code may look like a header by chance, but nothing comes out of it.
                is_real |= content.len() >= SHORTEST_ARCHIVE;
                // What came out before any damage is worth searching too.
                hit = hit.take().or_else(|| self.layer(&content, depth + 1));
                if read? < LARGEST {
                    Ok(())
                } else {
                    Err(io::ErrorKind::FileTooLarge.into())
                }
            });
            if let Some(hit) = hit {
                return Some(hit.inside(archive.name(), start..bytes.len()));
            }
            if opened.is_err() && is_real {
                self.obstacles.insert(archive.failure());
            }
        }
        None
    }

    fn utf16(&mut self, bytes: &[u8], depth: usize) -> Option<Hit> {
        let is_wide_ascii = |at| matches!(bytes[at..], [0, b' '..=b'~', 0, b' '..=b'~', 0, ..]);
        // In other scripts, ASCII is too rare to tell by. So a short value that was decoded is tried in any case.
        let is_short_value = depth > 0 && bytes.len() <= LONGEST_GUESS && bytes.contains(&0);
        let looks_wide = memchr::memchr_iter(0, bytes).any(is_wide_ascii);
        if !is_short_value && !looks_wide {
            return None;
        }
        // The zeros complete a first or last character that lost one to a separator.
        let units = [&[0], bytes, &[0]].concat();
        let readings = [(UTF_16LE, 0), (UTF_16BE, 0), (UTF_16LE, 1), (UTF_16BE, 1)];
        let hit = readings.into_iter().find_map(|(encoding, offset)| {
            let (text, _) = encoding.decode_without_bom_handling(&units[offset..]);
            if looks_wide {
                self.layer(text.as_bytes(), depth + 1)
            } else {
                self.text(text.as_bytes(), depth + 1)
            }
        });
        Some(hit?.inside("UTF-16", 0..bytes.len()))
    }
}

impl Hit {
    /// Such as `raw`, `base64` or `SHA-256 as hex, inside base64`.
    pub(super) fn form(&self) -> String {
        let is_implied =
            self.layers.len() > 1 && [RAW, REFORMATTED].contains(&self.layers[0].as_str());
        self.layers[usize::from(is_implied)..].join(", inside ")
    }

    fn inside(mut self, layer: &str, range: Range<usize>) -> Self {
        self.layers.push(layer.to_owned());
        Self { range, ..self }
    }

    /// Traces the hit back to `original`. The levels between are made again, so that a search need not keep them.
    fn before_unescaping(mut self, original: &[u8], levels: usize) -> Self {
        for level in (0..levels).rev() {
            let (range, name) =
                escapes::origin(&escapes::undo_levels(original, level), &self.range);
            self.range = range;
            self.layers.extend(
                name.filter(|name| self.layers.last().is_none_or(|it| it != name))
                    .map(str::to_owned),
            );
        }
        self
    }
}

/// The runs of base64 digits, in either alphabet. A run may be wrapped over lines.
fn base64_runs(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    fn is_digit(byte: &u8) -> bool {
        matches!(*byte, b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'+' | b'/' | b'-' | b'_')
    }
    let count = |from: usize, counts: fn(&u8) -> bool| {
        text[from..]
            .iter()
            .position(|byte| !counts(byte))
            .unwrap_or(text.len() - from)
    };
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + text[end..].iter().position(is_digit)?;
        let mut line = start;
        loop {
            end = line + count(line, is_digit);
            if end - line < SHORTEST_WRAPPED_LINE {
                return Some(start..end);
            }
            line = end + count(end, u8::is_ascii_whitespace);
            if !text.get(line).is_some_and(is_digit) {
                return Some(start..end);
            }
        }
    })
}
