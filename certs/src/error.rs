use std::io;
use std::path::{Path, PathBuf};

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a key or certificate could not be read, made or stored.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    File {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("cannot use {}: {cause}", path.display())]
    Pem { path: PathBuf, cause: PemError },
    #[error(
        "{} is damaged: {reason}. It was left as it is; restore it from a backup",
        path.display()
    )]
    Damaged { path: PathBuf, reason: String },
    #[error("cannot make a certificate: {0}")]
    Signing(String),
    #[error("{0}")]
    Refused(String),
}

/// What is wrong with a piece of PEM. No variant quotes the input, which may be a key.
#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum PemError {
    #[error("a PEM block is cut short or damaged")]
    Malformed,
    #[error("it holds no PEM certificate (no \"BEGIN CERTIFICATE\" block)")]
    NoCertificate,
    #[error("it holds no PEM private key (no \"BEGIN PRIVATE KEY\" block)")]
    NoKey,
    #[error("it holds several private keys; keep only the one to use")]
    SeveralKeys,
    #[error("the key is encrypted, and no passphrase was given")]
    NeedsPassphrase,
    #[error("the passphrase does not decrypt the key")]
    WrongPassphrase,
    #[error(
        "the key's encryption is obsolete; convert it with `openssl pkcs8 -topk8 -v2 aes-256-cbc`"
    )]
    ObsoleteEncryption,
    #[error("the key is not a usable RSA (2048 bits or more), ECDSA or Ed25519 key")]
    UnusableKey,
    #[error("the private key does not match the certificate; use the key that it was issued for")]
    KeyMismatch,
}

impl Error {
    /// For `map_err`: adds the action and the file to an I/O error.
    pub fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File {
            action,
            path: path.to_owned(),
            cause,
        }
    }

    /// Whether a file could not be written because there is no room.
    pub fn is_disk_full(&self) -> bool {
        matches!(self, Self::File { cause, .. } if davkeep_disk::durable::lacks_room(cause))
    }

    pub(crate) fn signing(cause: impl ToString) -> Self {
        Self::Signing(cause.to_string())
    }

    pub(crate) fn damaged(path: &Path, reason: impl ToString) -> Self {
        Self::Damaged {
            path: path.to_owned(),
            reason: reason.to_string(),
        }
    }
}

impl From<rcgen::Error> for Error {
    fn from(error: rcgen::Error) -> Self {
        Self::signing(error)
    }
}

impl From<davkeep_disk::Error> for Error {
    fn from(error: davkeep_disk::Error) -> Self {
        Self::File {
            action: error.action,
            path: error.path,
            cause: error.cause,
        }
    }
}
