//! Turns what went wrong in SSH or SFTP into a cause and a fix.

use russh_sftp::client::error::Error as SftpError;
use russh_sftp::protocol::StatusCode;

use crate::remote::Error;

pub(super) fn ssh(error: russh::Error) -> Error {
    match error {
        russh::Error::NoCommonAlgo { kind, .. } => Error::new(
            format!("the host has no {kind:?} algorithm in common with us"),
            "Algorithms that rest on SHA-1 or CBC are not supported.",
        ),
        other => Error::new(format!("the SSH connection broke: {other}"), "Check the network and the host's log.")
            .transient(),
    }
}

pub(super) fn sftp(error: SftpError) -> Error {
    match error {
        SftpError::Status(status) => match status.status_code {
            StatusCode::NoSuchFile => {
                Error::new("no such file or directory", "It may have been removed meanwhile. Apply again.")
            }
            StatusCode::PermissionDenied => Error::new(
                "permission denied",
                "Check what this user may do there. A write needs a writable directory, and only root may give a file to another user.",
            )
            .forbidden(),
            StatusCode::Failure => Error::new(
                "the host reports a failure",
                "SFTP does not say which. Often the disk is full or read-only.",
            ),
            other => Error::new(format!("the host answers: {other}"), "Look at the host's log."),
        },

        other => {
            Error::new(format!("the SFTP session broke: {other}"), "Check the network and the host's log.").transient()
        }
    }
}

pub(super) fn silence() -> Error {
    Error::new("timed out waiting for the host", "Check the host and the network, or raise idle_timeout.").transient()
}

/// `None` where the host says that there is no such file.
pub(super) fn present<T>(outcome: Result<T, SftpError>) -> Result<Option<T>, Error> {
    match outcome {
        Err(SftpError::Status(status)) if status.status_code == StatusCode::NoSuchFile => Ok(None),
        other => other.map(Some).map_err(sftp),
    }
}

/// `None` at the end of a file or a listing.
pub(super) fn before_end<T>(outcome: Result<T, SftpError>) -> Result<Option<T>, Error> {
    match outcome {
        Err(SftpError::Status(status)) if status.status_code == StatusCode::Eof => Ok(None),
        other => other.map(Some).map_err(sftp),
    }
}
