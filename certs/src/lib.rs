//! Keys and certificates for davkeep: a private CA kept in a folder, ACME, TLS settings, and reading PEM.
//!
//! It serves davkeep's other packages, which name its exact version. It promises nothing to anyone else.

pub mod acme;
mod authority;
mod error;
pub mod pem;
mod pinned;
mod pki;
mod serial;
mod summary;
pub mod tls;

pub use error::{Error, Result};
pub use pki::{
    ADMIN, Issued, Lifetimes, Pki, Record, Revocations, ServerCertificate, is_valid_name,
};
pub use summary::Summary;

/// A new key on P-256. rcgen's own default is P-384, which makes a handshake several times slower.
pub fn new_key() -> std::result::Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}
