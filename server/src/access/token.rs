//! Secrets that the server hands out once, and of which it keeps only a hash.

use sha2::{Digest, Sha256};

pub(crate) fn generate() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

/// A token has 256 random bits. So its hash needs no salt, and comparing hashes gives nothing away.
pub(crate) fn hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}
