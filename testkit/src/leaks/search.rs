//! Searches the content of one file after another, and collects the report.

use std::collections::HashSet;
use std::io::{self, Read};

use super::archive::Archive;
use super::decoder::{DEEPEST, Decoder, LARGEST, TOO_DEEP};
use super::forms::Forms;
use super::{Leak, Report, Skipped, json, msgpack};

/// A file of more than [`LARGEST`] bytes is searched in pieces, which overlap by this much.
const OVERLAP: usize = 32 << 20;

pub(super) struct Search<'a> {
    decoder: Decoder<'a>,
    known: HashSet<Leak>,
    pub(super) report: Report,
}

impl<'a> Search<'a> {
    pub(super) fn new(forms: &'a Forms) -> Self {
        Self {
            decoder: Decoder::new(forms),
            known: HashSet::new(),
            report: Report::default(),
        }
    }

    /// A path as it may be shown: without any secret.
    pub(super) fn place(&self, path: &[u8]) -> String {
        self.decoder.hide(path)
    }

    pub(super) fn name(&mut self, place: &str, name: &[u8]) {
        if let Some(hit) = self.decoder.find(name) {
            self.leak(place, Some("its name"), hit.form());
        }
    }

    /// Searches a file or a pipe to its end, and returns its size.
    pub(super) fn file(&mut self, place: &str, reader: &mut dyn Read) -> io::Result<u64> {
        let size = self.stream(place, reader, 0)?;
        self.report.files += 1;
        self.report.bytes += size;
        Ok(size)
    }

    /// Notes something that was left out on purpose, or has no content.
    pub(super) fn skip(&mut self, place: &str, reason: &str) {
        self.report.skipped.push(Skipped {
            place: place.to_owned(),
            reason: reason.to_owned(),
        });
    }

    /// Notes something that may hold a secret unseen.
    pub(super) fn fail(&mut self, place: &str, reason: String) {
        self.report.unsearched.push(Skipped {
            place: place.to_owned(),
            reason,
        });
    }

    fn stream(&mut self, place: &str, reader: &mut dyn Read, depth: usize) -> io::Result<u64> {
        let mut piece = Vec::new();
        let mut size = 0;
        loop {
            let read = reader
                .take((LARGEST - piece.len()) as u64)
                .read_to_end(&mut piece);
            // What came out before any damage is worth searching too.
            match Archive::of(&piece).filter(|_| size == 0) {
                Some(archive) => self.archive(place, archive, &piece, depth),
                None => self.document(place, &piece, size == 0),
            }
            size += read? as u64;
            if piece.len() < LARGEST {
                return Ok(size);
            }
            piece.drain(..LARGEST - OVERLAP);
        }
    }

    fn archive(&mut self, place: &str, archive: Archive, bytes: &[u8], depth: usize) {
        if depth >= DEEPEST {
            return self.fail(place, TOO_DEEP.to_owned());
        }
        let earlier_leaks = self.report.leaks.len();
        let opened = archive.open(bytes, &mut |name, member| {
            let mut place = place.to_owned();
            if let Some(name) = name {
                place = format!("{place}!{}", self.place(name));
                self.name(&place, name);
            }
            self.stream(&place, member, depth + 1).map(drop)
        });
        if opened.is_err() || bytes.len() == LARGEST {
            self.fail(place, archive.failure());
        }
        // Headers and comments belong to no member.
        if self.report.leaks.len() == earlier_leaks
            && let Some(form) = self.decoder.find_undecoded(bytes)
        {
            self.leak(place, None, form.to_owned());
        }
    }

    /// Searches value by value where the format allows, since that tells the attribute. Otherwise it searches it whole.
    fn document(&mut self, place: &str, bytes: &[u8], is_start: bool) {
        let is_text = str::from_utf8(bytes).is_ok();
        let mut hits: Vec<_> = if is_text {
            json::search(&mut self.decoder, bytes)
                .into_iter()
                .map(|(name, form)| (Some(name), form))
                .collect()
        } else {
            self.msgpack(bytes)
        };
        if hits.is_empty()
            && let Some(hit) = self.decoder.find(bytes)
        {
            let line = memchr::memchr_iter(b'\n', &bytes[..hit.range.start]).count() + 1;
            hits.push((
                (is_text && is_start).then(|| format!("line {line}")),
                hit.form(),
            ));
        }
        for (attribute, form) in hits {
            self.leak(place, attribute.as_deref(), form);
        }
        for reason in std::mem::take(&mut self.decoder.obstacles) {
            self.fail(place, reason);
        }
    }

    fn msgpack(&mut self, bytes: &[u8]) -> Vec<(Option<String>, String)> {
        let mut hits = Vec::new();
        // A secret's lines may be the items of a list.
        let mut lines = Vec::new();
        for text in msgpack::strings(bytes) {
            hits.extend(
                self.decoder
                    .find(text.bytes)
                    .map(|hit| (text.key.map(str::to_owned), hit.form())),
            );
            lines.extend_from_slice(text.bytes);
            lines.push(b'\n');
        }
        if hits.is_empty() {
            hits.extend(
                self.decoder
                    .find_undecoded(&lines)
                    .map(|form| (None, form.to_owned())),
            );
        }
        hits
    }

    fn leak(&mut self, place: &str, attribute: Option<&str>, form: String) {
        let attribute = attribute.map(|it| self.decoder.hide(it.as_bytes()));
        let leak = Leak {
            place: place.to_owned(),
            attribute,
            form,
        };
        if self.known.insert(leak.clone()) {
            self.report.leaks.push(leak);
        }
    }
}
