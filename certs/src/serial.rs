//! Our serial numbers. Each holds the moment of its issue, so that revoking a name can end exactly the
//! certificates that exist by then, even those that the state folder has no record of.
//!
//! A serial has 16 bytes: `0x45`, the Unix time in milliseconds (6 bytes), and 9 random bytes.
//! Version 0.1.0 made them of `0x44` and 15 random bytes.

use std::time::{SystemTime, UNIX_EPOCH};

/// It also keeps the number positive and its length fixed.
const TIMED: u8 = 0x45;
const UNTIMED: u8 = 0x44;
const LEN: usize = 16;

/// Unix time in milliseconds.
pub(crate) type Millis = u64;

pub(crate) fn now() -> Millis {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as Millis
}

pub(crate) fn new(issued: Millis) -> Vec<u8> {
    [
        &[TIMED][..],
        &issued.to_be_bytes()[2..],
        &rand::random::<[u8; 9]>(),
    ]
    .concat()
}

/// `None` for a serial of version 0.1.0.
pub(crate) fn issued(serial: &str) -> Option<Millis> {
    let bytes: [u8; LEN] = hex::decode(serial).ok()?.try_into().ok()?;
    let [TIMED, a, b, c, d, e, f, ..] = bytes else {
        return None;
    };
    Some(Millis::from_be_bytes([0, 0, a, b, c, d, e, f]))
}

/// As `cert list` spells it, from hex in either case, with or without colons.
pub(crate) fn parse(text: &str) -> Option<String> {
    let bytes: [u8; LEN] = hex::decode(text.trim().replace(':', ""))
        .ok()?
        .try_into()
        .ok()?;
    matches!(bytes[0], UNTIMED | TIMED).then(|| hex::encode(bytes))
}
