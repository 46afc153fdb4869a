use std::io;

use crate::access::Denied;
use crate::audit::AuditError;
use crate::locks::LockError;

/// Why a request about a file was not carried out. The messages are for the client.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FileError {
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error("not found")]
    NotFound,
    #[error("something is already there")]
    AlreadyExists { is_folder: bool },
    #[error("that is a folder's address; PUT writes files")]
    WriteToFolder,
    #[error("the source and the destination are the same, or one is inside the other")]
    Overlap,
    /// The change does not fit what is there.
    #[error("{0}")]
    Conflict(&'static str),
    #[error("{0}")]
    WrongDepth(&'static str),
    #[error("{0}")]
    PreconditionFailed(&'static str),
    #[error("a path would be longer than the server's limit of {0} bytes (path_length)")]
    PathTooLong(usize),
    #[error("the resource would have more properties than the server allows")]
    TooManyProperties,
    #[error("the body does not match its Content-Digest; nothing was changed")]
    DigestMismatch,
    #[error("the file's mode would be {0:04o}, which is more open than the request allows")]
    TooOpen(u32),
    #[error("a .ign file must be an Ignition config, but {0}")]
    NotIgnition(String),
    #[error(transparent)]
    Audit(#[from] AuditError),
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error(transparent)]
    Io(#[from] io::Error),
}
