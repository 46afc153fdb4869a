//! Seals files to public keys, and opens them, with the `age` crate.
//!
//! It serves davkeep's other packages, which name its exact version. It promises nothing to anyone
//! else. No error quotes a private key.

mod keys;
mod recipients;

pub use keys::{HostKey, Keys};
pub use recipients::{Recipient, Recipients};

use std::io::{BufRead, Read};

use age::armor::ArmoredReader;

/// How many bytes [`is_sealed`] and [`may_be_damaged`] need.
pub const PREFIX_LEN: usize = 8192;

const FIRST_WORDS: &[u8] = b"age-encryption.org/";

const ARMOR: &[u8] = b"-----BEGIN AGE ENCRYPTED FILE-----";
/// The last one is the first line's base64.
const HEADER_PARTS: [&[u8]; 5] = [
    b"encryption.org/v1\n",
    b"-> X25519 ",
    b"-> ssh-",
    b" AGE ENCRYPTED FILE-----",
    b"YWdlLWVuY3J5cHRpb24u",
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not sealed to this key")]
    OtherKey,
    #[error("it is damaged or cut short")]
    Damaged,
    #[error("{0}")]
    Key(&'static str),
    #[error("cannot seal to these recipients: {0}")]
    Recipients(#[from] age::EncryptError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// Whether a file that starts like this is in the age format, as bytes or as PEM.
pub fn is_sealed(start: &[u8]) -> bool {
    // A file may be cut short even within this. Three letters could be anything.
    let is_cut = start.len() > 3 && FIRST_WORDS.starts_with(start);
    is_cut || start.starts_with(FIRST_WORDS) || start.trim_ascii_start().starts_with(ARMOR)
}

/// Whether this start of a file could be what is left of a sealed one: nothing, a few of its first
/// bytes, a block of zeros, or other parts of a header.
pub fn may_be_damaged(start: &[u8]) -> bool {
    let has = |part: &[u8]| start.windows(part.len()).any(|window| window == part);
    let is_mac_line =
        |line: &[u8]| line.len() == 47 && line.starts_with(b"--- ") && !line[4..].contains(&b' ');
    let text = start.trim_ascii();
    FIRST_WORDS.starts_with(text)
        || ARMOR.starts_with(text)
        || start.starts_with(&[0; 32])
        || HEADER_PARTS.into_iter().any(has)
        || start.split(|&byte| byte == b'\n').any(is_mac_line)
}

/// How many keys a file is sealed to. The format does not say which. A damaged header counts for as
/// far as it can be read.
pub fn count_recipients(sealed: impl Read) -> usize {
    let lines = ArmoredReader::new(sealed).lines().map_while(Result::ok);
    let is_for_a_key = |line: &String| {
        let mut words = line.split(' ');
        // The age crate adds a random entry, to keep readers tolerant of unknown ones.
        words.next() == Some("->") && words.next().is_some_and(|it| !it.ends_with("-grease"))
    };
    let header = lines.take_while(|line| !line.starts_with("---"));
    header.filter(is_for_a_key).count()
}
