//! The reply to a request that is not carried out.

use std::borrow::Cow;
use std::io;

use headers::{Header, HeaderMapExt};
use http::header::{ALLOW, HeaderName, HeaderValue};
use http::{HeaderMap, StatusCode};
use rustix::io::Errno;

use super::reply::{self, Response, TEXT};
use crate::store::PartlyDone;

/// A status, and the reason in words for the client.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) status: StatusCode,
    reason: Cow<'static, str>,
    /// Boxed, so that a `Result` with this error stays small.
    headers: Box<HeaderMap>,
}

impl Refusal {
    pub(crate) fn new(status: StatusCode, reason: impl Into<Cow<'static, str>>) -> Self {
        Self {
            status,
            reason: reason.into(),
            headers: Box::default(),
        }
    }

    pub(crate) fn bad_request(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub(crate) fn forbidden(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::FORBIDDEN, reason)
    }

    pub(crate) fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "not found")
    }

    pub(crate) fn method_not_allowed(
        reason: impl Into<Cow<'static, str>>,
        allowed: &'static str,
    ) -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, reason).with_text(ALLOW, allowed)
    }

    pub(crate) fn with(mut self, header: impl Header) -> Self {
        self.headers.typed_insert(header);
        self
    }

    pub(crate) fn with_text(self, name: HeaderName, value: &'static str) -> Self {
        self.with_value(name, HeaderValue::from_static(value))
    }

    pub(crate) fn with_value(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.insert(name, value);
        self
    }
}

impl From<Refusal> for Response {
    fn from(refusal: Refusal) -> Self {
        let mut response = reply::whole(refusal.status, TEXT, format!("{}\n", refusal.reason));
        response.headers_mut().extend(*refusal.headers);
        response
    }
}

/// An operation on a served file failed.
impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind as Kind;
        if let Some(change) = error
            .get_ref()
            .and_then(|inner| inner.downcast_ref::<PartlyDone>())
        {
            tracing::error!("{change}");
            return Self::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                format!("{}; the server's log has the cause", change.what),
            );
        }
        let (status, reason) = match error.kind() {
            // A read of a missing file is no error. So this is a change in a missing folder.
            Kind::NotFound | Kind::NotADirectory => {
                (StatusCode::CONFLICT, "the parent folder does not exist")
            }
            Kind::IsADirectory | Kind::DirectoryNotEmpty => {
                (StatusCode::CONFLICT, "a folder is in the way")
            }
            Kind::PermissionDenied | Kind::ReadOnlyFilesystem | Kind::ResourceBusy => (
                StatusCode::FORBIDDEN,
                "the server's file system does not allow that here",
            ),
            Kind::InvalidFilename => (
                StatusCode::URI_TOO_LONG,
                "a name is too long for the server's file system",
            ),
            Kind::FileTooLarge => (
                StatusCode::PAYLOAD_TOO_LARGE,
                "the file is too large for the server's file system",
            ),
            Kind::StorageFull | Kind::QuotaExceeded => (
                StatusCode::INSUFFICIENT_STORAGE,
                "the server's disk is full",
            ),
            _ if matches!(
                Errno::from_io_error(&error),
                Some(Errno::MFILE | Errno::NFILE)
            ) =>
            {
                (
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the server is out of file descriptors; try again",
                )
            }
            _ => (
                StatusCode::INTERNAL_SERVER_ERROR,
                "the server's disk failed; its log has the cause",
            ),
        };
        if status.is_server_error() {
            tracing::error!("a file operation failed: {error}");
        }
        Self::new(status, reason)
    }
}
