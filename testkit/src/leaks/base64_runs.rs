//! Finds and decodes the runs of base64 in a text. Both alphabets are accepted.

use std::ops::Range;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

/// A line of base64 that is this long may continue in the next line.
const MIN_WRAPPED_LINE: usize = 32;

const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// The runs of base64 digits in `text`. A run may be wrapped over several lines.
pub(super) fn find(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + text[end..].iter().position(is_digit)?;
        let mut line_start = start;
        loop {
            end = skip_while(text, line_start, is_digit);
            if end - line_start < MIN_WRAPPED_LINE {
                return Some(start..end);
            }
            line_start = skip_while(text, end, u8::is_ascii_whitespace);
            if !text.get(line_start).is_some_and(is_digit) {
                return Some(start..end);
            }
        }
    })
}

/// Base64 whose lines start with something else, such as `# ` or a time. Returns the digits that
/// end each such group of lines, and its place.
pub(super) fn after_prefixes(text: &[u8]) -> Vec<(Vec<u8>, Range<usize>)> {
    let mut groups = Vec::new();
    let mut open: Option<(Vec<u8>, usize, usize)> = None;
    let mut start = 0;
    for line in text.split_inclusive(|byte| *byte == b'\n').chain([&[][..]]) {
        let end = line.iter().rposition(is_digit).map_or(0, |last| last + 1);
        let prefix = line[..end]
            .iter()
            .rposition(|byte| !is_digit(byte))
            .map_or(0, |last| last + 1);
        let is_full = end - prefix >= MIN_WRAPPED_LINE && prefix > 0;
        if is_full || open.is_some() {
            let (joined, _, lines) = open.get_or_insert_with(|| (Vec::new(), start, 0));
            joined.extend(digits(&line[prefix..end]));
            *lines += 1;
        }
        start += line.len();
        if let Some((joined, first, 2..)) = open.take_if(|_| !is_full) {
            groups.push((joined, first..start));
        }
    }
    groups
}

/// The digits of a run in the standard alphabet, without its white space.
pub(super) fn digits(run: &[u8]) -> Vec<u8> {
    run.iter()
        .filter(|byte| !byte.is_ascii_whitespace())
        .map(|&byte| match byte {
            b'-' => b'+',
            b'_' => b'/',
            _ => byte,
        })
        .collect()
}

pub(super) fn decode(mut digits: &[u8]) -> Option<Vec<u8>> {
    // A single digit at the end holds less than a byte, and the decoder would refuse it.
    if digits.len() % 4 == 1 {
        digits = &digits[..digits.len() - 1];
    }
    LENIENT.decode(digits).ok()
}

/// The offset of the first byte from `start` on that does not satisfy `predicate`.
fn skip_while(text: &[u8], start: usize, predicate: impl Fn(&u8) -> bool) -> usize {
    match text[start..].iter().position(|byte| !predicate(byte)) {
        Some(length) => start + length,
        None => text.len(),
    }
}

fn is_digit(byte: &u8) -> bool {
    matches!(*byte, b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'+' | b'/' | b'-' | b'_')
}
