//! Undoes the escapes of JSON, YAML, shells, URLs and XML, one level at a time.
//!
//! The text may be any mix of these, or no text at all, so nothing here is an error. A secret that
//! other looks escaped is undone too far. It is still found, because the search also looks for the
//! secret with its own escapes undone.

use std::borrow::Cow;
use std::ops::Range;

/// The most levels that are undone.
pub(super) const MAX_LEVELS: usize = 24;

pub(super) const BACKSLASH: &str = "JSON-escaped";
const URL: &str = "URL encoding";
const XML: &str = "XML-escaped";

struct Escape {
    range: Range<usize>,
    meaning: Meaning,
}

enum Meaning {
    Byte(u8),
    Char(char),
}

/// `text` with one level undone, if it has any escape.
pub(super) fn undo(text: &[u8]) -> Option<Vec<u8>> {
    replace(text, escapes(text))
}

/// Like [`undo`], but only for the escapes that start with a backslash.
pub(super) fn undo_backslashes(text: &[u8]) -> Option<Vec<u8>> {
    replace(
        text,
        escapes(text).filter(|escape| text[escape.range.start] == b'\\'),
    )
}

fn replace(text: &[u8], escapes: impl Iterator<Item = Escape>) -> Option<Vec<u8>> {
    let mut escapes = escapes.peekable();
    escapes.peek()?;
    let mut plain = Vec::with_capacity(text.len());
    let mut copied = 0;
    for escape in escapes {
        plain.extend_from_slice(&text[copied..escape.range.start]);
        plain.extend_from_slice(escape.meaning.encode(&mut [0; 4]));
        copied = escape.range.end;
    }
    plain.extend_from_slice(&text[copied..]);
    Some(plain)
}

/// `text` with its escapes undone up to `levels` times.
pub(super) fn undo_levels(text: &[u8], levels: usize) -> Cow<'_, [u8]> {
    let mut text = Cow::Borrowed(text);
    for _ in 0..levels {
        let Some(plain) = undo(&text) else { break };
        text = Cow::Owned(plain);
    }
    text
}

/// The part of `text` that [`undo`] turns into `range`, and the name of its escapes if it has any.
pub(super) fn origin(text: &[u8], range: &Range<usize>) -> (Range<usize>, Option<&'static str>) {
    let mut source = range.clone();
    let mut first_bytes = Vec::new();
    // Where the last escape ends, in `text` and in the undone text.
    let mut text_end = 0;
    let mut plain_end = 0;
    for escape in escapes(text) {
        let plain_start = plain_end + (escape.range.start - text_end);
        if plain_start >= range.end {
            break;
        }
        text_end = escape.range.end;
        plain_end = plain_start + escape.meaning.encode(&mut [0; 4]).len();
        source.end = text_end + range.end.saturating_sub(plain_end);
        if plain_start < range.start {
            source.start = text_end + range.start.saturating_sub(plain_end);
        } else {
            first_bytes.push(text[escape.range.start]);
        }
    }
    for (byte, name) in [(b'\\', BACKSLASH), (b'%', URL), (b'&', XML)] {
        if first_bytes.contains(&byte) {
            return (source, Some(name));
        }
    }
    (source, None)
}

impl Meaning {
    fn encode<'a>(&self, buffer: &'a mut [u8; 4]) -> &'a [u8] {
        match *self {
            Self::Byte(byte) => {
                buffer[0] = byte;
                &buffer[..1]
            }
            Self::Char(character) => character.encode_utf8(buffer).as_bytes(),
        }
    }
}

fn escapes(text: &[u8]) -> impl Iterator<Item = Escape> {
    let mut end = 0;
    memchr::memchr3_iter(b'\\', b'%', b'&', text).filter_map(move |start| {
        // This byte is part of the previous escape.
        if start < end {
            return None;
        }
        let rest = &text[start + 1..];
        let (length, meaning) = match text[start] {
            b'\\' => after_backslash(rest)?,
            b'%' => (2, Meaning::Byte(parse_number(rest.get(..2)?, 16)? as u8)),
            _ => after_ampersand(rest)?,
        };
        end = start + 1 + length;
        Some(Escape {
            range: start..end,
            meaning,
        })
    })
}

/// The length and the meaning of what follows a backslash.
fn after_backslash(rest: &[u8]) -> Option<(usize, Meaning)> {
    if let Some(escape) = numeric_escape(rest) {
        return Some(escape);
    }
    let named = match *rest.first()? {
        b'0' => '\0',
        b'a' => '\x07',
        b'b' => '\x08',
        b'e' => '\x1b',
        b'f' => '\x0c',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        b'v' => '\x0b',
        b'N' => '\u{85}',
        b'L' => '\u{2028}',
        b'P' => '\u{2029}',
        other => return Some((1, Meaning::Byte(other))),
    };
    Some((1, Meaning::Char(named)))
}

/// The length and the meaning of an octal, hex or Unicode escape, after its backslash.
fn numeric_escape(rest: &[u8]) -> Option<(usize, Meaning)> {
    let hex = |digits: Range<usize>| parse_number(rest.get(digits)?, 16);
    match rest.first()? {
        b'0'..=b'3' => Some((3, Meaning::Byte(parse_number(rest.get(..3)?, 8)? as u8))),
        b'x' => Some((3, Meaning::Byte(hex(1..3)? as u8))),
        b'U' => Some((9, Meaning::Char(char::from_u32(hex(1..9)?)?))),
        b'u' => match char::from_u32(hex(1..5)?) {
            Some(character) => Some((5, Meaning::Char(character))),
            None if rest[5..].starts_with(b"\\u") => {
                let surrogates = [hex(1..5)? as u16, hex(7..11)? as u16];
                let character = char::decode_utf16(surrogates).next()?.ok()?;
                Some((11, Meaning::Char(character)))
            }
            None => None,
        },
        _ => None,
    }
}

/// The length and the meaning of an XML entity, after its `&`.
fn after_ampersand(rest: &[u8]) -> Option<(usize, Meaning)> {
    let length = rest
        .iter()
        .take("#x0010FFFF;".len())
        .position(|&byte| byte == b';')?;
    let meaning = match &rest[..length] {
        b"amp" => '&',
        b"apos" => '\'',
        b"gt" => '>',
        b"lt" => '<',
        b"quot" => '"',
        [b'#', b'x' | b'X', digits @ ..] => char::from_u32(parse_number(digits, 16)?)?,
        [b'#', digits @ ..] => char::from_u32(parse_number(digits, 10)?)?,
        _ => return None,
    };
    Some((length + 1, Meaning::Char(meaning)))
}

fn parse_number(digits: &[u8], radix: u32) -> Option<u32> {
    let digits = str::from_utf8(digits).ok()?;
    // `from_str_radix` would accept a sign.
    if digits.starts_with('+') {
        return None;
    }
    u32::from_str_radix(digits, radix).ok()
}
