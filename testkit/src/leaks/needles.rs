//! Finds many byte strings in one pass, in little memory however long they are.

use std::collections::HashSet;
use std::io;
use std::ops::Range;

use aho_corasick::AhoCorasick;
use memchr::memmem;

/// An automaton takes about a hundred bytes for each byte of a needle, so it gets only this many
/// bytes of each needle.
const PREFIX_LENGTH: usize = 96;

pub(super) struct Needles {
    needles: Vec<Vec<u8>>,
    prefixes: AhoCorasick,
}

impl Needles {
    pub(super) fn new(needles: Vec<Vec<u8>>) -> io::Result<Self> {
        let prefixes = needles
            .iter()
            .map(|needle| &needle[..needle.len().min(PREFIX_LENGTH)]);
        let prefixes = AhoCorasick::new(prefixes).map_err(io::Error::other)?;
        Ok(Self { needles, prefixes })
    }

    /// Calls `accept` with the index and the position of each needle in `text`, until it returns
    /// `Some`.
    pub(super) fn find_map<T>(
        &self,
        text: &[u8],
        mut accept: impl FnMut(usize, Range<usize>) -> Option<T>,
    ) -> Option<T> {
        let mut searched = HashSet::new();
        self.prefixes
            .find_overlapping_iter(text)
            .find_map(|prefix| {
                let index = prefix.pattern().as_usize();
                let needle = &self.needles[index];
                if needle.len() <= PREFIX_LENGTH {
                    return accept(index, prefix.range());
                }
                // Each long needle is searched for only once, through all the rest of the text.
                // That keeps the time linear, however often the prefix repeats.
                if !searched.insert(index) {
                    return None;
                }
                let mut starts = memmem::find_iter(&text[prefix.start()..], needle)
                    .map(|offset| prefix.start() + offset);
                starts.find_map(|start| accept(index, start..start + needle.len()))
            })
    }
}
