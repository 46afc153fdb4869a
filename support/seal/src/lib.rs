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

/// How many bytes [`is_sealed`] needs.
pub const PREFIX_LEN: usize = 64;

const FIRST_WORDS: &[u8] = b"age-encryption.org/";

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
    is_cut
        || start.starts_with(FIRST_WORDS)
        || start.starts_with(b"-----BEGIN AGE ENCRYPTED FILE-----")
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
