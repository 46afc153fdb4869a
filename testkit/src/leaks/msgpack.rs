//! Picks the strings out of a saved plan, whose values are msgpack inside protobuf.
//!
//! A string's length comes right before it, and that byte can pass for a base64 digit or the start of an escape.

pub(super) struct Text<'a> {
    pub(super) bytes: &'a [u8],
    /// The name that comes right before it, as a key does.
    pub(super) key: Option<&'a str>,
}

/// Each msgpack string in `bytes`. Some other bytes look like one too, which does no harm.
pub(super) fn strings(bytes: &[u8]) -> impl Iterator<Item = Text<'_>> {
    let mut rest = bytes;
    let mut key = None;
    std::iter::from_fn(move || {
        loop {
            if let Some((text, after)) = string(rest) {
                rest = after;
                // A key has one value, which is therefore no key itself.
                let is_name = key.is_none()
                    && text
                        .bytes()
                        .all(|it| it.is_ascii_alphanumeric() || it == b'_');
                return Some(Text {
                    bytes: text.as_bytes(),
                    key: std::mem::replace(&mut key, is_name.then_some(text)),
                });
            }
            rest = rest.get(1..)?;
            key = None;
        }
    })
}

/// The string that `bytes` start with, and what follows it.
fn string(bytes: &[u8]) -> Option<(&str, &[u8])> {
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
