//! The error type of the public interface.

use std::io;
use std::path::{Path, PathBuf};

/// A result whose error is this crate's.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a server could not start, or a command could not be carried out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or folder could not be read or changed.
    #[error("cannot {action} {}: {cause}", path.display())]
    File {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    /// A port could not be opened.
    #[error(
        "cannot listen on {address}: {cause}; choose another address, or port 0 for any free port"
    )]
    Listen { address: String, cause: io::Error },
    /// Another server runs on this state folder.
    #[error(
        "another davkeep server is using the state folder {}; stop it, or choose another --state",
        .0.display()
    )]
    StateInUse(PathBuf),
    /// No server runs on this state folder.
    #[error(
        "no server is running on the state folder {}; start one with `davkeep serve`",
        .0.display()
    )]
    NotRunning(PathBuf),
    /// A newer version of davkeep wrote this file or folder.
    #[error(
        "{} has format {found:?}, and this davkeep knows format {known}; it was left untouched, \
         use a newer davkeep",
        path.display()
    )]
    NewerFormat {
        path: PathBuf,
        found: String,
        known: u32,
    },
    /// A file was read, but its content cannot be used.
    #[error("cannot use {}: {reason}", path.display())]
    Malformed { path: PathBuf, reason: String },
    /// A setting, or a combination of settings, that cannot work.
    #[error("{0}")]
    Invalid(String),
    /// The system refused to start a thread or a runtime.
    #[error("cannot start the server's threads: {0}")]
    Threads(io::Error),
    /// A key or a certificate that cannot be read or made.
    #[error("{0}")]
    Certificate(String),
}

impl Error {
    pub(crate) fn is_disk_full(&self) -> bool {
        matches!(self, Self::File { cause, .. } if davkeep_disk::durable::lacks_room(cause))
    }

    pub(crate) fn malformed(path: &Path, reason: impl ToString) -> Self {
        Self::Malformed {
            path: path.to_owned(),
            reason: reason.to_string(),
        }
    }

    /// Returns a function for `map_err`. `action` is a verb, such as "read".
    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File {
            action,
            path: path.to_owned(),
            cause,
        }
    }
}

impl From<davkeep_certs::Error> for Error {
    fn from(error: davkeep_certs::Error) -> Self {
        match error {
            davkeep_certs::Error::File {
                action,
                path,
                cause,
            } => Self::File {
                action,
                path,
                cause,
            },
            davkeep_certs::Error::Refused(reason) => Self::Invalid(reason),
            other => Self::Certificate(other.to_string()),
        }
    }
}

impl From<davkeep_disk::Error> for Error {
    fn from(error: davkeep_disk::Error) -> Self {
        // The file could be read, so the fault is in its content.
        if error.cause.kind() == io::ErrorKind::InvalidData {
            return Self::Invalid(error.to_string());
        }
        Self::File {
            action: error.action,
            path: error.path,
            cause: error.cause,
        }
    }
}
