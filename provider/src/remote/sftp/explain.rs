//! Turns what went wrong in SSH or SFTP into a cause and a fix.

use russh::Disconnect;
use russh::client::RemoteDisconnectInfo;
use russh_sftp::client::error::Error as SftpError;
use russh_sftp::protocol::StatusCode;

use crate::remote::error::Error;

const CHECK_NETWORK: &str = "Check the network and the host's log.";
pub(super) const CHECK_LOGIN: &str = "Check username, the credentials, \
    and the account's authorized_keys. The host's log has the reason.";

impl From<russh::Error> for Error {
    fn from(error: russh::Error) -> Self {
        match error {
            russh::Error::NoCommonAlgo { kind, .. } => Self::new(
                format!("the host has no {kind:?} algorithm in common with us"),
                "Algorithms that rest on SHA-1 or CBC are not supported.",
            ),
            russh::Error::NoAuthMethod => {
                Self::new("the host offers no other way to log in", CHECK_LOGIN)
            }
            other => Self::temporary(format!("the SSH connection broke: {other}"), CHECK_NETWORK),
        }
    }
}

/// The host has closed the connection, and said why.
pub(super) fn disconnect(notice: &RemoteDisconnectInfo) -> Error {
    // Servers send this one under the code for a protocol error, so only its text identifies it.
    const TOO_MANY: &str = "too many authentication failures";
    if notice.message.to_lowercase().contains(TOO_MANY) {
        let advice = "The host lets a client try only a few keys (MaxAuthTries). \
                      Set private_key_path, or remove the other keys from the agent.";
        return Error::new(TOO_MANY, advice);
    }
    let cause = format!("the host closed the connection with {:?}", notice.message);
    match notice.reason_code {
        Disconnect::HostNotAllowedToConnect
        | Disconnect::NoMoreAuthMethodsAvailable
        | Disconnect::IllegalUserName => Error::new(cause, CHECK_LOGIN),
        _ => Error::temporary(cause, CHECK_NETWORK),
    }
}

pub(super) fn sftp(error: SftpError) -> Error {
    let SftpError::Status(status) = error else {
        return Error::temporary(format!("the SFTP session broke: {error}"), CHECK_NETWORK);
    };
    match status.status_code {
        StatusCode::NoSuchFile => Error::new(
            "no such file or directory",
            "It may have been removed meanwhile. Apply again.",
        ),
        StatusCode::PermissionDenied => Error::forbidden(
            "permission denied",
            "Check what this user may do there. A write needs a writable directory, \
             and only root may give a file to another user.",
        ),
        StatusCode::Failure => Error::new(
            "the host reports a failure",
            "SFTP does not say which. Often the disk is full or read-only.",
        ),
        other => Error::new(
            format!("the host answers: {other}"),
            "Look at the host's log.",
        ),
    }
}

pub(super) fn idle_timeout() -> Error {
    Error::temporary(
        "timed out waiting for the host",
        "Check the host and the network, or raise idle_timeout.",
    )
}

/// `None` where the host says that there is no such file.
pub(super) fn none_if_missing<T>(outcome: Result<T, SftpError>) -> Result<Option<T>, Error> {
    match outcome {
        Err(SftpError::Status(status)) if status.status_code == StatusCode::NoSuchFile => Ok(None),
        other => other.map(Some).map_err(sftp),
    }
}

/// The host's reason, if it has refused a request. Only a broken session is an error here.
pub(super) fn refusal<T>(outcome: Result<T, SftpError>) -> Result<Option<Error>, Error> {
    match outcome {
        Ok(_) => Ok(None),
        Err(refused @ SftpError::Status(_)) => Ok(Some(sftp(refused))),
        Err(broken) => Err(sftp(broken)),
    }
}

/// `None` at the end of a file or a listing.
pub(super) fn none_at_eof<T>(outcome: Result<T, SftpError>) -> Result<Option<T>, Error> {
    match outcome {
        Err(SftpError::Status(status)) if status.status_code == StatusCode::Eof => Ok(None),
        other => other.map(Some).map_err(sftp),
    }
}
