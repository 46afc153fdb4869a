//! Finds a secret that was indented, folded or quoted.
//!
//! Those change only the gaps between its letters and digits. So the letters are found first, and
//! then each gap is compared with the secret's own.

use std::io;
use std::ops::Range;

use super::needles::Needles;

/// The offset of one letter in this many is stored. The others are found by counting from there.
const STRIDE: usize = 64;

/// A text to look for, and the number of its secret.
type Text = (Vec<u8>, usize);

pub(super) struct Layouts {
    secrets: Vec<Text>,
    /// The letters of each of `secrets`.
    letters: Needles,
    /// The secrets that have only punctuation. Each is a single gap.
    without_letters: Vec<Text>,
}

impl Layouts {
    pub(super) fn new(mut secrets: Vec<Text>) -> io::Result<Self> {
        secrets.retain(|(secret, _)| !secret.iter().all(is_layout));
        let (secrets, without_letters): (Vec<_>, _) = secrets
            .into_iter()
            .partition(|(secret, _)| secret.iter().any(is_letter));
        let mut letters = Vec::new();
        for (secret, _) in &secrets {
            let (letters_of_secret, _) = letters_of(secret);
            letters.push(letters_of_secret);
        }
        Ok(Self {
            secrets,
            letters: Needles::new(letters)?,
            without_letters,
        })
    }

    pub(super) fn find(&self, text: &[u8]) -> Option<(Range<usize>, usize)> {
        self.find_by_letters(text)
            .or_else(|| self.find_by_punctuation(text))
    }

    fn find_by_letters(&self, text: &[u8]) -> Option<(Range<usize>, usize)> {
        let (letters, offsets) = letters_of(text);
        self.letters.find_map(&letters, |index, range| {
            let stored_offset = offsets[range.start / STRIDE];
            let first_letter = (stored_offset..text.len())
                .filter(|&offset| is_letter(&text[offset]))
                .nth(range.start % STRIDE)?;
            let (secret, number) = &self.secrets[index];
            Some((match_gaps(secret, text, first_letter)?, *number))
        })
    }

    fn find_by_punctuation(&self, text: &[u8]) -> Option<(Range<usize>, usize)> {
        self.without_letters.iter().find_map(|(secret, number)| {
            let first_mark = *secret.iter().find(|byte| !is_layout(byte))?;
            memchr::memchr_iter(first_mark, text).find_map(|start| {
                let length = match_punctuation(secret, secret.iter(), text[start..].iter())?;
                Some((start..start + length, *number))
            })
        })
    }
}

/// The length of the shortest layout of `secret`.
pub(super) fn min_length(secret: &[u8]) -> usize {
    secret.iter().filter(|byte| !is_layout(byte)).count()
}

/// The letters and digits of `text`, and the offset of every [`STRIDE`]th.
fn letters_of(text: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let mut letters = Vec::with_capacity(text.len());
    let mut offsets = Vec::new();
    for (offset, byte) in text.iter().enumerate() {
        if is_letter(byte) {
            if letters.len() % STRIDE == 0 {
                offsets.push(offset);
            }
            letters.push(*byte);
        }
    }
    (letters, offsets)
}

/// The position of the secret in `text`, if its gaps match too. The caller has found its letters
/// there, starting at `first_letter`.
fn match_gaps(secret: &[u8], text: &[u8], first_letter: usize) -> Option<Range<usize>> {
    let mut gaps = secret.split(is_letter);
    let leading = gaps.next()?;
    let trailing = gaps.next_back()?;
    let before = &text[..first_letter];
    let leading_length = match_punctuation(leading, leading.iter().rev(), before.iter().rev())?;

    let mut end = first_letter + 1;
    for (gap, actual) in gaps.zip(text[end..].split(is_letter)) {
        if gap != actual && !is_layout_of(gap, actual) {
            return None;
        }
        end += actual.len() + 1;
    }
    let trailing_length = match_punctuation(trailing, trailing.iter(), text[end..].iter())?;
    Some(first_letter - leading_length..end + trailing_length)
}

/// Whether reformatting can turn the secret's `gap` into `actual`.
fn is_layout_of(gap: &[u8], actual: &[u8]) -> bool {
    if gap.is_empty() {
        // A long line may be wrapped anywhere.
        return actual.contains(&b'\n') && actual.iter().all(is_layout);
    }
    // Lines may be joined, but a space within a line stays a space or becomes a `+`.
    let needs_space = has_space(gap) && !gap.contains(&b'\n');
    if needs_space && !has_space(actual) && !actual.contains(&b'+') {
        return false;
    }
    let Some(length) = match_punctuation(gap, gap.iter(), actual.iter()) else {
        return false;
    };
    actual[length..].iter().all(may_be_added(gap))
}

/// Finds the punctuation of `gap` in `actual`, and returns how many bytes of `actual` that took.
///
/// `expected` yields the bytes of `gap`, forwards or backwards like `actual`.
fn match_punctuation<'a>(
    gap: &[u8],
    expected: impl Iterator<Item = &'a u8>,
    mut actual: impl Iterator<Item = &'a u8>,
) -> Option<usize> {
    let may_be_added = may_be_added(gap);
    let mut length = 0;
    for mark in expected.filter(|byte| !is_layout(byte)) {
        loop {
            let byte = actual.next()?;
            length += 1;
            if byte == mark {
                break;
            }
            if !may_be_added(byte) {
                return None;
            }
        }
    }
    Some(length)
}

/// Returns a test for the bytes that layout and quoting may add to a gap of the secret.
fn may_be_added(gap: &[u8]) -> impl Fn(&u8) -> bool {
    let ends_a_line = gap.contains(&b'\n');
    let has_quote = gap.contains(&b'\'') || gap.contains(&b'"');
    let has_space = has_space(gap);
    move |byte| match byte {
        _ if is_letter(byte) => false,
        // Lines become the items of a list, or get a prefix such as `# `.
        _ if ends_a_line => true,
        // A shell writes `'` as `'\''` or `'"'"'`, and YAML as `''`.
        b'\'' | b'"' => has_quote,
        // Compose writes `$` as `$$`, systemd `%` as `%%`, and PowerShell escapes with a backtick.
        b'$' | b'%' => gap.contains(byte),
        b'`' => !gap.is_empty(),
        // URL encoding writes a space as `+`.
        b'+' => has_space,
        _ => is_layout(byte),
    }
}

fn has_space(gap: &[u8]) -> bool {
    gap.iter().any(u8::is_ascii_whitespace)
}

/// Digits count as letters here, and so does every byte outside ASCII.
fn is_letter(byte: &u8) -> bool {
    matches!(*byte, b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | 0x80..)
}

/// Whether formatting may add or remove this byte.
fn is_layout(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || *byte == b'\\'
}
