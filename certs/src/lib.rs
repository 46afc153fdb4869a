//! Keys and certificates for davkeep: a private CA kept in a folder, ACME, TLS settings, and
//! reading PEM.
//!
//! It serves davkeep's other packages, which name its exact version. It promises nothing to anyone
//! else.

pub mod acme;
mod authority;
mod crypto;
mod error;
pub mod est;
pub mod pem;
mod pki;
mod retry_after;
mod serial;
mod summary;
pub mod tls;

pub use crypto::new_key;
pub use error::{Error, Result};
pub use pki::{
    ADMIN, CertificateRecord, Flaw, Issued, Lifetimes, Pki, RequestedKey, Revocations,
    ServerCertificate, check_name, is_valid_name,
};
pub use retry_after::retry_after;
pub use serial::parse as parse_serial;
pub use summary::{EnrolmentTag, Summary};
