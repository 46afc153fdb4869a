//! Decodes escapes, base64, archives and UTF-16, and looks for the secrets in each layer.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, Read};
use std::ops::Range;

use encoding_rs::{UTF_16BE, UTF_16LE};

use super::archive::{Archive, has_zip_member};
use super::forms::{Forms, Found, RAW, REFORMATTED};
use super::{base64_runs, escapes};

/// The most layers of base64, archives and UTF-16 that are opened.
pub(super) const MAX_DEPTH: usize = 16;
/// The most bytes of one layer that are held in memory.
pub(super) const MAX_LAYER_SIZE: usize = 256 << 20;
pub(super) const TOO_DEEP: &str = "it is encoded too many times over";

/// No archive is shorter than this. An archive may be shorter than the secret in it.
const MIN_ARCHIVE_SIZE: usize = 20;
/// Shorter runs of base64 digits are mostly ordinary words.
const MIN_BASE64_RUN: usize = 8;
/// The most bytes that are read as UTF-16 although they do not look like it.
const MAX_UTF16_GUESS: usize = 16 << 10;

pub(super) struct Decoder<'a> {
    forms: &'a Forms,
    /// The reasons why some layers could not be opened.
    pub(super) failures: BTreeSet<String>,
}

pub(super) struct Hit {
    /// The position of the secret, or of the layer that holds it.
    pub(super) range: Range<usize>,
    /// The secret's form, and then the layers around it, from the inside out.
    layers: Vec<String>,
    /// The number of the secret.
    pub(super) secret: usize,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(forms: &'a Forms) -> Self {
        Self {
            forms,
            failures: BTreeSet::new(),
        }
    }

    /// Finds a secret in `bytes`, or in anything that they decode to.
    pub(super) fn find(&mut self, bytes: &[u8]) -> Option<Hit> {
        self.find_in_layer(bytes, 0)
    }

    /// Finds a secret without decoding anything.
    pub(super) fn find_undecoded(&self, bytes: &[u8]) -> Option<Hit> {
        self.forms.find(bytes).map(Hit::new)
    }

    /// Replaces each secret in `text`. A file's name or a key may contain one.
    pub(super) fn redact(&self, text: &[u8]) -> String {
        let mut decoder = Self::new(self.forms);
        let mut redacted = String::new();
        let mut rest = text;
        while let Some(hit) = decoder.find(rest) {
            // A hit is not always the first one, so the text before it is searched again.
            redacted += &self.redact(&rest[..hit.range.start]);
            redacted += "(secret)";
            rest = &rest[hit.range.end..];
        }
        redacted + &String::from_utf8_lossy(rest)
    }

    fn find_in_layer(&mut self, bytes: &[u8], depth: usize) -> Option<Hit> {
        if bytes.len() < self.min_length() {
            return None;
        }
        if depth > MAX_DEPTH {
            self.failures.insert(TOO_DEEP.to_owned());
            return None;
        }
        if memchr::memchr(0, bytes).is_none() {
            return self
                .find_in_text(bytes, depth)
                .or_else(|| self.find_in_archives(bytes, depth));
        }
        if let Some(found) = self.forms.find(bytes) {
            return Some(Hit::new(found));
        }
        // Text has no zero byte, and UTF-16 never has three in a row. Decoding only the parts
        // between those saves time.
        if let Some(hit) = self.find_in_parts(bytes, &[0], depth, Self::find_in_text) {
            return Some(hit);
        }
        if let Some(hit) = self.find_in_archives(bytes, depth) {
            return Some(hit);
        }
        self.find_in_parts(bytes, &[0; 3], depth, Self::find_in_utf16)
    }

    /// Splits `bytes` at `separator`, and calls `find` for each part.
    fn find_in_parts(
        &mut self,
        bytes: &[u8],
        separator: &[u8],
        depth: usize,
        find: impl Fn(&mut Self, &[u8], usize) -> Option<Hit>,
    ) -> Option<Hit> {
        let min_length = self.min_length();
        let mut start = 0;
        for end in memchr::memmem::find_iter(bytes, separator).chain([bytes.len()]) {
            if end - start >= min_length
                && let Some(mut hit) = find(self, &bytes[start..end], depth)
            {
                hit.range = start + hit.range.start..start + hit.range.end;
                return Some(hit);
            }
            start = end + separator.len();
        }
        None
    }

    /// The fewest bytes that can hold a secret.
    fn min_length(&self) -> usize {
        self.forms.min_length().min(MIN_ARCHIVE_SIZE)
    }

    /// Searches after undoing each level of escapes. Base64 is decoded only after the last level,
    /// when none of its characters is escaped any more.
    fn find_in_text(&mut self, bytes: &[u8], depth: usize) -> Option<Hit> {
        let mut text = Cow::Borrowed(bytes);
        for level in 0..=escapes::MAX_LEVELS {
            if let Some(found) = self.forms.find(&text) {
                return Some(Hit::new(found).before_unescaping(bytes, level));
            }
            if let Some(unescaped) = escapes::undo(&text) {
                text = Cow::Owned(unescaped);
                continue;
            }
            return match self.find_in_base64(&text, depth) {
                Some(hit) => Some(hit.before_unescaping(bytes, level)),
                None => self.find_beside_percent_signs(bytes),
            };
        }
        self.failures.insert(TOO_DEEP.to_owned());
        None
    }

    /// Searches again, and undoes only the backslash escapes. A `%` at the edge of a secret can
    /// look like URL encoding, and undoing that removes the two characters after it.
    fn find_beside_percent_signs(&self, bytes: &[u8]) -> Option<Hit> {
        memchr::memchr(b'%', bytes)?;
        let mut text = Cow::Borrowed(bytes);
        for _ in 0..escapes::MAX_LEVELS {
            text = Cow::Owned(escapes::undo_backslashes(&text)?);
            if let Some(found) = self.forms.find(&text) {
                return Some(Hit::new(found).inside(escapes::BACKSLASH, 0..bytes.len()));
            }
        }
        None
    }

    fn find_in_base64(&mut self, text: &[u8], depth: usize) -> Option<Hit> {
        let min_run = MIN_BASE64_RUN.max(self.min_length() * 4 / 3);
        for run in base64_runs::find(text).filter(|run| run.len() >= min_run) {
            if let Some(hit) = self.find_in_digits(&base64_runs::digits(&text[run.clone()]), depth)
            {
                return Some(hit.inside("base64", run));
            }
        }
        // These lines may not belong together, so an archive in them that breaks off means nothing.
        let failures = self.failures.clone();
        let mut joined = base64_runs::after_prefixes(text).into_iter();
        let hit = joined.find_map(|(digits, run)| {
            Some(self.find_in_digits(&digits, depth)?.inside("base64", run))
        });
        self.failures = failures;
        hit
    }

    /// The text before the base64 may look like more of it, so it can start at any of four offsets.
    fn find_in_digits(&mut self, digits: &[u8], depth: usize) -> Option<Hit> {
        (0..4).find_map(|offset| {
            self.find_in_layer(&base64_runs::decode(&digits[offset..])?, depth + 1)
        })
    }

    fn find_in_archives(&mut self, bytes: &[u8], depth: usize) -> Option<Hit> {
        let mut rest = bytes;
        while let Some((offset, archive)) = Archive::find(rest) {
            rest = &rest[offset..];
            let start = bytes.len() - rest.len();
            let mut hit = None;
            // An encrypted or damaged zip may yield nothing, so its headers must show it is real.
            let mut is_real = start == 0 || (archive == Archive::Zip && has_zip_member(rest));
            let opened = archive.open_first(&mut rest, &mut |_, member| {
                let mut content = Vec::new();
                let read = member.take(MAX_LAYER_SIZE as u64).read_to_end(&mut content);
                // Machine code may look like a header by chance, but nothing comes out of it.
                is_real |= content.len() >= MIN_ARCHIVE_SIZE;
                // The bytes that came out before an error are searched too.
                if hit.is_none() {
                    hit = self.find_in_layer(&content, depth + 1);
                }
                if read? >= MAX_LAYER_SIZE {
                    return Err(io::ErrorKind::FileTooLarge.into());
                }
                Ok(())
            });
            if let Some(hit) = hit {
                return Some(hit.inside(archive.name(), start..bytes.len()));
            }
            if opened.is_err() && is_real {
                self.failures.insert(archive.failure_reason());
            }
        }
        None
    }

    fn find_in_utf16(&mut self, bytes: &[u8], depth: usize) -> Option<Hit> {
        let is_utf16_ascii =
            |offset| matches!(bytes[offset..], [0, b' '..=b'~', 0, b' '..=b'~', 0, ..]);
        let looks_like_utf16 = memchr::memchr_iter(0, bytes).any(is_utf16_ascii);
        // Text in other scripts has too little ASCII to recognise it by. So a short value that came
        // out of another layer is tried in any case.
        let is_short_value = depth > 0 && bytes.len() <= MAX_UTF16_GUESS && bytes.contains(&0);
        if !looks_like_utf16 && !is_short_value {
            return None;
        }
        // The separator may have taken a zero byte from the first or the last character.
        let padded = [&[0], bytes, &[0]].concat();
        for (encoding, offset) in [(UTF_16LE, 0), (UTF_16BE, 0), (UTF_16LE, 1), (UTF_16BE, 1)] {
            let (text, _) = encoding.decode_without_bom_handling(&padded[offset..]);
            let hit = if looks_like_utf16 {
                self.find_in_layer(text.as_bytes(), depth + 1)
            } else {
                self.find_in_text(text.as_bytes(), depth + 1)
            };
            if let Some(hit) = hit {
                return Some(hit.inside("UTF-16", 0..bytes.len()));
            }
        }
        None
    }
}

impl Hit {
    fn new(found: Found) -> Self {
        Self {
            range: found.range,
            layers: vec![found.form.to_owned()],
            secret: found.secret,
        }
    }

    /// How the secret is encoded, such as `raw`, `base64` or `SHA-256 as hex, inside base64`.
    pub(super) fn form(&self) -> String {
        let layers = match &self.layers[..] {
            // "base64" says as much as "raw, inside base64".
            [first, outer @ ..] if !outer.is_empty() && (first == RAW || first == REFORMATTED) => {
                outer
            }
            all => all,
        };
        layers.join(", inside ")
    }

    /// Adds the layer around the hit. `range` is the position of that layer.
    fn inside(mut self, layer: &str, range: Range<usize>) -> Self {
        self.layers.push(layer.to_owned());
        Self { range, ..self }
    }

    /// Maps the hit back to its position in `original`, before `levels` of escapes were undone.
    ///
    /// The levels between are computed again, so that a search need not keep them in memory.
    fn before_unescaping(mut self, original: &[u8], levels: usize) -> Self {
        for level in (0..levels).rev() {
            let text = escapes::undo_levels(original, level);
            let (range, escape_name) = escapes::origin(&text, &self.range);
            self.range = range;
            if let Some(name) = escape_name
                && self.layers.last().is_none_or(|last| last != name)
            {
                self.layers.push(name.to_owned());
            }
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Write};

    use zip::write::SimpleFileOptions;
    use zip::{CompressionMethod, ZipWriter};

    use super::*;
    use crate::leaks::secret::Secret;

    const SECRET: &str = "hunter2-hunter2";
    const PROGRAM: &[u8] = b"\x7fELF\0\0\0\0\0\0";
    /// A zip's magic number, version, flags and method, as a program that writes zips has them.
    const HEADER_CONSTANT: &[u8] = b"PK\x03\x04\x14\0\0\0\x08\0";
    const DEFLATE: u8 = 8;
    const AES: u8 = 99;

    fn zip(content: &str) -> Vec<u8> {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Deflated);
        let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
        writer.start_file("member", options).unwrap();
        writer.write_all(content.as_bytes()).unwrap();
        writer.finish().unwrap().into_inner()
    }

    /// A zip whose headers say that its member is encrypted, and has this compression method.
    fn encrypted_zip(method: u8) -> Vec<u8> {
        let mut bytes = zip(SECRET);
        let directory = memchr::memmem::rfind(&bytes, b"PK\x01\x02").unwrap();
        for flags in [6, directory + 8] {
            bytes[flags] |= 1;
            bytes[flags + 2] = method;
        }
        bytes
    }

    /// Searches a program that ends in `bytes`, finds nothing, and returns what it could not open.
    fn failures_after_a_program(bytes: &[u8]) -> Vec<String> {
        let forms = Forms::of(&[Secret::from(SECRET)]).unwrap();
        let mut decoder = Decoder::new(&forms);
        assert!(decoder.find(&[PROGRAM, bytes].concat()).is_none());
        decoder.failures.into_iter().collect()
    }

    #[test]
    fn an_unreadable_zip_inside_another_file_is_reported() {
        let after_a_constant = [HEADER_CONSTANT, &[0; 40], &encrypted_zip(DEFLATE)].concat();
        let cases = [
            ("encrypted", encrypted_zip(DEFLATE)),
            ("encrypted with AES", encrypted_zip(AES)),
            ("cut short", zip(SECRET)[..40].to_vec()),
            ("after a false header", after_a_constant),
        ];
        let expected = [Archive::Zip.failure_reason()];
        let unreported: Vec<&str> = cases
            .iter()
            .filter(|(_, bytes)| failures_after_a_program(bytes) != expected)
            .map(|(name, _)| *name)
            .collect();
        assert!(unreported.is_empty(), "not reported: {unreported:?}");
    }

    #[test]
    fn a_zip_does_not_hide_the_one_before_it() {
        let encrypted_first = [encrypted_zip(DEFLATE), zip("harmless")].concat();
        let failures = failures_after_a_program(&encrypted_first);
        assert_eq!(failures, [Archive::Zip.failure_reason()]);

        let harmless = [zip("harmless"), zip("harmless")].concat();
        assert!(failures_after_a_program(&harmless).is_empty());

        let secret_first = [PROGRAM, &zip(&SECRET.repeat(9)), &harmless].concat();
        let forms = Forms::of(&[Secret::from(SECRET)]).unwrap();
        assert!(Decoder::new(&forms).find(&secret_first).is_some());
    }

    #[test]
    fn a_small_zip_and_a_false_header_are_not_reported() {
        assert!(failures_after_a_program(&zip("short")).is_empty());
        for filler in [0, 1, b'a', 0xff] {
            let bytes = [HEADER_CONSTANT, &[filler; 1000]].concat();
            assert!(failures_after_a_program(&bytes).is_empty(), "{filler}");
        }
    }
}
