use std::io;
use std::path::{Path, PathBuf};

use crate::pem::PemError;

/// A result whose error is this crate's.
pub type Result<T> = std::result::Result<T, Error>;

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
    #[error("{} is damaged: {reason}. It was left as it is; restore it from a backup", path.display())]
    Damaged { path: PathBuf, reason: String },
    #[error("cannot make a certificate: {0}")]
    Signing(String),
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// For `map_err`: names the action and the file that an I/O error belongs to.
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

    pub(crate) fn damaged(path: &Path, reason: impl ToString) -> Self {
        Self::Damaged {
            path: path.to_owned(),
            reason: reason.to_string(),
        }
    }
}

impl From<rcgen::Error> for Error {
    fn from(error: rcgen::Error) -> Self {
        Self::Signing(error.to_string())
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
