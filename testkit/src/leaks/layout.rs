//! Finds a secret that was indented, folded or quoted.
//!
//! Those change only the gaps between its letters and digits. So the letters are found first, and then each gap is
//! compared with the secret's own.

use std::io;
use std::ops::Range;

use super::needles::Needles;

/// The offset of one letter in this many is kept, to find the others from.
const STRIDE: usize = 64;

pub(super) struct Layouts {
    secrets: Vec<Vec<u8>>,
    letters: Needles,
    /// Secrets of punctuation alone, which are one gap each.
    without_letters: Vec<Vec<u8>>,
}

impl Layouts {
    pub(super) fn new(mut secrets: Vec<Vec<u8>>) -> io::Result<Self> {
        secrets.retain(|secret| !secret.iter().all(is_layout));
        let (secrets, without_letters): (Vec<_>, _) =
            secrets.into_iter().partition(|it| it.iter().any(is_letter));
        let letters = Needles::new(secrets.iter().map(|secret| letters_of(secret).0).collect())?;
        Ok(Self {
            secrets,
            letters,
            without_letters,
        })
    }

    pub(super) fn find(&self, text: &[u8]) -> Option<Range<usize>> {
        let (letters, offsets) = letters_of(text);
        let found = self.letters.find_map(&letters, |index, at| {
            let mut later =
                (offsets[at.start / STRIDE]..text.len()).filter(|&offset| is_letter(&text[offset]));
            compare(&self.secrets[index], text, later.nth(at.start % STRIDE)?)
        });
        found.or_else(|| {
            self.without_letters.iter().find_map(|secret| {
                let mut starts =
                    memchr::memchr_iter(*secret.iter().find(|it| !is_layout(it))?, text);
                starts.find_map(|start| {
                    Some(start..start + follow(secret, secret.iter(), text[start..].iter())?)
                })
            })
        })
    }
}

/// The fewest bytes in which a layout of `secret` fits.
pub(super) fn shortest(secret: &[u8]) -> usize {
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

/// Where the secret is, if its gaps fit those of `text`. Its letters are known to be there, from `first_letter` on.
fn compare(secret: &[u8], text: &[u8], first_letter: usize) -> Option<Range<usize>> {
    let mut own_gaps = secret.split(is_letter);
    let leading = own_gaps.next()?;
    let trailing = own_gaps.next_back()?;
    let start = first_letter
        - follow(
            leading,
            leading.iter().rev(),
            text[..first_letter].iter().rev(),
        )?;

    let mut end = first_letter + 1;
    for (own, seen) in own_gaps.zip(text[end..].split(is_letter)) {
        if own != seen && !fits(own, seen) {
            return None;
        }
        end += seen.len() + 1;
    }
    Some(start..end + follow(trailing, trailing.iter(), text[end..].iter())?)
}

/// Whether `seen` is a layout of the gap `own`.
fn fits(own: &[u8], seen: &[u8]) -> bool {
    let has_space = |gap: &[u8]| gap.iter().any(u8::is_ascii_whitespace);
    if own.is_empty() {
        // A long line may be wrapped anywhere.
        return seen.contains(&b'\n') && seen.iter().all(is_layout);
    }
    let lost_its_space =
        has_space(own) && !own.contains(&b'\n') && !has_space(seen) && !seen.contains(&b'+');
    !lost_its_space
        && follow(own, own.iter(), seen.iter())
            .is_some_and(|used| seen[used..].iter().all(may_be_added(own)))
}

/// How many bytes of `seen` it takes to meet the punctuation of `gap`, in the order of `wanted`.
fn follow<'a>(
    gap: &[u8],
    wanted: impl Iterator<Item = &'a u8>,
    mut seen: impl Iterator<Item = &'a u8>,
) -> Option<usize> {
    let may_be_added = may_be_added(gap);
    let mut used = 0;
    for mark in wanted.filter(|byte| !is_layout(byte)) {
        let met = seen
            .by_ref()
            .inspect(|_| used += 1)
            .find(|byte| *byte == mark || !may_be_added(byte))?;
        if met != mark {
            return None;
        }
    }
    Some(used)
}

/// What layout and quoting may add to a gap of the secret.
fn may_be_added(gap: &[u8]) -> impl Fn(&u8) -> bool {
    let ends_a_line = gap.contains(&b'\n');
    let has_quote = gap.contains(&b'\'') || gap.contains(&b'"');
    let has_space = gap.iter().any(u8::is_ascii_whitespace);
    move |byte| match byte {
        _ if is_letter(byte) => false,
        // Lines become the items of a list, or get a prefix such as `# `.
        _ if ends_a_line => true,
        // A shell writes `'` as `'\''` or `'"'"'`, and YAML as `''`.
        b'\'' | b'"' => has_quote,
        // URL encoding writes a space as `+`.
        b'+' => has_space,
        _ => is_layout(byte),
    }
}

fn is_letter(byte: &u8) -> bool {
    matches!(*byte, b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | 0x80..)
}

fn is_layout(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || *byte == b'\\'
}
