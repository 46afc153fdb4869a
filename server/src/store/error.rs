//! How the store reports and classifies failures.

use std::io;

/// The error of a change that was made, or made in part. After any other error, nothing has
/// changed.
#[derive(Debug, thiserror::Error)]
#[error("{what}: {cause}")]
pub(crate) struct PartlyDone {
    /// Tells the client what state the change was left in.
    pub(crate) what: &'static str,
    cause: io::Error,
}

impl PartlyDone {
    /// Returns a function for `map_err`, which marks an error as a partly done change.
    pub(super) fn wrap(what: &'static str) -> impl FnOnce(io::Error) -> io::Error {
        move |cause| io::Error::other(Self { what, cause })
    }

    /// Takes that mark off again. A step that only prepares a change has changed nothing that
    /// clients can see, however far it got.
    pub(super) fn into_cause(error: io::Error) -> io::Error {
        match error.downcast::<Self>() {
            Ok(partly_done) => partly_done.cause,
            Err(error) => error,
        }
    }
}

/// Logs a failed cleanup. It does not affect the answer to the client.
pub(super) fn warn_if_failed(cleanup: io::Result<()>) {
    if let Err(error) = cleanup {
        tracing::warn!(
            "cannot clear up after a change, so some hidden files stay in the root: {error}"
        );
    }
}

/// Turns "not found" into `None`.
pub(super) fn if_found<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match result.map_err(Into::into) {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
