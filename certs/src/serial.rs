//! Our serial numbers.
//!
//! Each serial holds the time of its issue. So revoking a name can end exactly the certificates
//! that exist by then, even those that the state folder has no record of.
//!
//! A serial has 16 bytes: `0x45`, the Unix time in milliseconds (6 bytes), and 9 random bytes.
//! Version 0.1.0 made them of `0x44` and 15 random bytes.

use std::time::{SystemTime, UNIX_EPOCH};

/// The first byte of a serial that holds a time. It also keeps the number positive and its length
/// fixed.
const WITH_TIME: u8 = 0x45;
/// The first byte of a serial of version 0.1.0.
const WITHOUT_TIME: u8 = 0x44;
const LENGTH: usize = 16;

/// Unix time in milliseconds.
pub(crate) type Millis = u64;

pub(crate) fn now() -> Millis {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_millis() as Millis
}

pub(crate) fn new(issued_at: Millis) -> Vec<u8> {
    let mut serial = vec![WITH_TIME];
    serial.extend_from_slice(&issued_at.to_be_bytes()[2..]);
    serial.extend(rand::random::<[u8; 9]>());
    serial
}

/// The time in a serial. A serial of version 0.1.0 has none.
pub(crate) fn issued_at(serial: &str) -> Option<Millis> {
    let [WITH_TIME, a, b, c, d, e, f, ..] = decode(serial)? else {
        return None;
    };
    Some(Millis::from_be_bytes([0, 0, a, b, c, d, e, f]))
}

/// Reads hex in either case, with or without colons. Returns the serial as `cert list` spells it.
pub fn parse(text: &str) -> Option<String> {
    let bytes = decode(&text.trim().replace(':', ""))?;
    match bytes[0] {
        WITH_TIME | WITHOUT_TIME => Some(hex::encode(bytes)),
        _ => None,
    }
}

fn decode(digits: &str) -> Option<[u8; LENGTH]> {
    hex::decode(digits).ok()?.try_into().ok()
}
