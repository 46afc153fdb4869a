//! Searches the content of one file after another, and collects the report.

use std::collections::HashSet;
use std::io::{self, Read};

use super::archive::Archive;
use super::decoder::{Decoder, Hit, MAX_DEPTH, MAX_LAYER_SIZE, TOO_DEEP};
use super::forms::Forms;
use super::report::{Leak, LeakKind, Report};
use super::{json, msgpack, sensitive};
use crate::error::Skipped;

/// A file of more than [`MAX_LAYER_SIZE`] bytes is searched in chunks, which overlap by this much.
const OVERLAP: usize = 32 << 20;

pub(super) struct Searcher<'a> {
    decoder: Decoder<'a>,
    forms: &'a Forms,
    finds_sensitive: bool,
    /// The leaks that are in the report, so that none is listed twice.
    reported: HashSet<Leak>,
    pub(super) report: Report,
}

/// A secret that was found in one document.
struct Finding {
    attribute: Option<String>,
    hit: Hit,
}

impl<'a> Searcher<'a> {
    pub(super) fn new(forms: &'a Forms, finds_sensitive: bool) -> Self {
        Self {
            decoder: Decoder::new(forms),
            forms,
            finds_sensitive,
            reported: HashSet::new(),
            report: Report::default(),
        }
    }

    /// A name as it may be shown: without any secret, and on one line.
    pub(super) fn redact(&self, path: &[u8]) -> String {
        printable(&self.decoder.redact(path), &[])
    }

    pub(super) fn search_name(&mut self, place: &str, name: &[u8]) {
        if let Some(hit) = self.decoder.find(name) {
            self.add_leak(place, Some("its name"), &hit);
        }
    }

    /// Searches a file or a pipe to its end, and returns its size.
    pub(super) fn search_file(&mut self, place: &str, reader: &mut dyn Read) -> io::Result<u64> {
        let size = self.search_stream(place, reader, 0)?;
        self.report.files += 1;
        self.report.bytes += size;
        Ok(size)
    }

    /// Reports something that was left out on purpose, or has no content.
    pub(super) fn add_skipped(&mut self, place: &str, reason: &str) {
        self.report.skipped.push(Skipped {
            place: place.to_owned(),
            reason: reason.to_owned(),
        });
    }

    /// Reports something that could not be searched, and so may hold a secret.
    pub(super) fn add_unsearched(&mut self, place: &str, reason: String) {
        self.report.unsearched.push(Skipped {
            place: place.to_owned(),
            reason,
        });
    }

    fn search_stream(
        &mut self,
        place: &str,
        reader: &mut dyn Read,
        depth: usize,
    ) -> io::Result<u64> {
        let mut chunk = Vec::new();
        let mut size = 0;
        loop {
            let room = MAX_LAYER_SIZE - chunk.len();
            let read = reader.take(room as u64).read_to_end(&mut chunk);
            // The bytes that were read before an error are searched too.
            let is_first_chunk = size == 0;
            match Archive::at_start(&chunk) {
                Some(archive) if is_first_chunk => {
                    self.search_archive(place, archive, &chunk, depth)
                }
                _ => self.search_document(place, &chunk, is_first_chunk),
            }
            size += read? as u64;
            if chunk.len() < MAX_LAYER_SIZE {
                return Ok(size);
            }
            chunk.drain(..MAX_LAYER_SIZE - OVERLAP);
        }
    }

    fn search_archive(&mut self, place: &str, archive: Archive, bytes: &[u8], depth: usize) {
        if depth >= MAX_DEPTH {
            self.add_unsearched(place, TOO_DEEP.to_owned());
            return;
        }
        if self.finds_sensitive && archive == Archive::Zip {
            self.add_sensitive(place, sensitive::in_saved_plan(bytes));
        }
        let earlier_leaks = self.report.leaks.len();
        let opened = archive.open(bytes, &mut |name, member| {
            let mut place = place.to_owned();
            if let Some(name) = name {
                place = format!("{place}!{}", self.redact(name));
                self.search_name(&place, name);
            }
            self.search_stream(&place, member, depth + 1)?;
            Ok(())
        });
        if opened.is_err() || bytes.len() == MAX_LAYER_SIZE {
            self.add_unsearched(place, archive.failure_reason());
        }
        // Headers and comments belong to no member, so the archive's own bytes are searched too.
        if self.report.leaks.len() == earlier_leaks
            && let Some(hit) = self.decoder.find_undecoded(bytes)
        {
            self.add_leak(place, None, &hit);
        }
    }

    /// Searches value by value where the format allows it, because that can name the attribute. If
    /// that finds nothing, it searches the document as a whole.
    fn search_document(&mut self, place: &str, bytes: &[u8], is_first_chunk: bool) {
        if self.finds_sensitive {
            self.add_sensitive(place, sensitive::in_json(bytes));
        }
        if self.forms.sources.is_empty() {
            return;
        }
        let is_text = str::from_utf8(bytes).is_ok();
        let mut findings = if is_text {
            self.search_json(bytes)
        } else {
            self.search_msgpack(bytes)
        };
        if findings.is_empty()
            && let Some(hit) = self.decoder.find(bytes)
        {
            let mut attribute = None;
            if is_text && is_first_chunk {
                let line = memchr::memchr_iter(b'\n', &bytes[..hit.range.start]).count() + 1;
                attribute = Some(format!("line {line}"));
            }
            findings.push(Finding { attribute, hit });
        }
        for finding in findings {
            self.add_leak(place, finding.attribute.as_deref(), &finding.hit);
        }
        for reason in std::mem::take(&mut self.decoder.failures) {
            self.add_unsearched(place, reason);
        }
    }

    fn search_json(&mut self, bytes: &[u8]) -> Vec<Finding> {
        json::search(&mut self.decoder, bytes)
            .into_iter()
            .map(|(attribute, hit)| Finding {
                attribute: Some(attribute),
                hit,
            })
            .collect()
    }

    fn search_msgpack(&mut self, bytes: &[u8]) -> Vec<Finding> {
        let mut findings = Vec::new();
        // A secret's lines may be the items of a list, so the strings are also searched as lines.
        let mut lines = Vec::new();
        for text in msgpack::strings(bytes) {
            if let Some(hit) = self.decoder.find(text.bytes) {
                findings.push(Finding {
                    attribute: text.key.map(str::to_owned),
                    hit,
                });
            }
            lines.extend_from_slice(text.bytes);
            lines.push(b'\n');
        }
        if findings.is_empty()
            && let Some(hit) = self.decoder.find_undecoded(&lines)
        {
            findings.push(Finding {
                attribute: None,
                hit,
            });
        }
        findings
    }

    fn add_leak(&mut self, place: &str, attribute: Option<&str>, hit: &Hit) {
        let source = self.forms.sources[hit.secret].as_ref();
        self.add(Leak {
            place: place.to_owned(),
            attribute: attribute.map(|attribute| self.redact(attribute.as_bytes())),
            form: hit.form(),
            source: source.map(|name| self.redact(name.as_bytes())),
            kind: LeakKind::Secret,
        });
    }

    fn add_sensitive(&mut self, place: &str, found: sensitive::Found) {
        match found {
            Ok(None) => {}
            Err(reason) => self.add_unsearched(place, reason),
            Ok(Some(names)) => {
                self.report.states += 1;
                for name in names {
                    self.add(Leak {
                        place: place.to_owned(),
                        attribute: Some(self.redact(name.as_bytes())),
                        form: "a sensitive value".to_owned(),
                        source: None,
                        kind: LeakKind::Sensitive,
                    });
                }
            }
        }
    }

    fn add(&mut self, leak: Leak) {
        if self.reported.insert(leak.clone()) {
            self.report.leaks.push(leak);
        }
    }
}

/// Escapes the control characters that are not in `kept`, so that no name can forge a line.
pub(super) fn printable(text: &str, kept: &[char]) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        if character.is_control() && !kept.contains(&character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}
