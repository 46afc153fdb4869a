//! Picks the strings out of a saved plan, whose values are msgpack inside protobuf.
//!
//! A string's length comes right before it, and that byte can look like a base64 digit or the start
//! of an escape.

pub(super) struct Text<'a> {
    pub(super) bytes: &'a [u8],
    /// The string right before it, if that looks like a key.
    pub(super) key: Option<&'a str>,
}

/// Each msgpack string in `bytes`. Some other bytes look like one too, which does no harm.
pub(super) fn strings(bytes: &[u8]) -> impl Iterator<Item = Text<'_>> {
    let mut rest = bytes;
    let mut pending_key = None;
    std::iter::from_fn(move || {
        loop {
            let Some((text, after)) = split_string(rest) else {
                rest = rest.get(1..)?;
                pending_key = None;
                continue;
            };
            rest = after;
            let key = pending_key.take();
            // The string after a key is its value, so it cannot be a key itself.
            if key.is_none() && is_identifier(text) {
                pending_key = Some(text);
            }
            return Some(Text {
                bytes: text.as_bytes(),
                key,
            });
        }
    })
}

fn is_identifier(text: &str) -> bool {
    text.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// The string that `bytes` start with, and what follows it.
fn split_string(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let (length, body) = match *bytes {
        [marker @ 0xa0..=0xbf, ref body @ ..] => (u32::from(marker - 0xa0), body),
        [0xd9, length, ref body @ ..] => (u32::from(length), body),
        [0xda, high, low, ref body @ ..] => (u32::from_be_bytes([0, 0, high, low]), body),
        [0xdb, a, b, c, d, ref body @ ..] => (u32::from_be_bytes([a, b, c, d]), body),
        _ => return None,
    };
    let (text, after) = body.split_at_checked(length as usize)?;
    Some((str::from_utf8(text).ok()?, after))
}
