//! Responses, and the refusals that turn into them.

use std::borrow::Cow;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::{BoxStream, Stream, StreamExt};
use http::StatusCode;
use http::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use http_body::{Frame, SizeHint};
use rustix::io::Errno;

use crate::store::{PartlyDone, PathError};

pub(crate) type Request = http::Request<crate::http::body::RequestBody>;
pub(crate) type Response = http::Response<Body>;

pub(crate) const TEXT: &str = "text/plain; charset=utf-8";
pub(crate) const XML: &str = "application/xml; charset=utf-8";
pub(crate) const JSON: &str = "application/json";

pub(crate) enum Body {
    Whole(Bytes),
    Streamed(BoxStream<'static, io::Result<Bytes>>),
}

/// Why a request is not carried out, in words for the client.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) status: StatusCode,
    reason: Cow<'static, str>,
    header: Option<Box<(HeaderName, HeaderValue)>>,
}

pub(crate) fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Body::Whole(Bytes::new()));
    *response.status_mut() = status;
    response
}

pub(crate) fn whole(
    status: StatusCode,
    media_type: &'static str,
    body: impl Into<Bytes>,
) -> Response {
    let mut response = empty(status).map(|_| Body::Whole(body.into()));
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

/// A header value from text that we made ourselves.
pub(crate) fn header(text: String) -> HeaderValue {
    HeaderValue::try_from(text).expect("our own header values are printable")
}

impl Body {
    pub(crate) fn streamed(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Self {
        Self::Streamed(chunks.boxed())
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Whole(bytes) => {
                Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes)))))
            }
            Self::Streamed(chunks) => chunks.poll_next_unpin(context).map_ok(Frame::data),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(bytes) if bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Streamed(_) => SizeHint::default(),
        }
    }
}

impl Refusal {
    pub(crate) fn new(status: StatusCode, reason: impl Into<Cow<'static, str>>) -> Self {
        Self {
            status,
            reason: reason.into(),
            header: None,
        }
    }

    pub(crate) fn bad_request(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    pub(crate) fn forbidden(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::FORBIDDEN, reason)
    }

    pub(crate) fn method_not_allowed(reason: &'static str, allowed: &'static str) -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, reason)
            .with(http::header::ALLOW, HeaderValue::from_static(allowed))
    }

    /// `setting` is a key of `[limits]`.
    pub(crate) fn too_many(what: &str, setting: &str) -> Self {
        Self::new(
            StatusCode::INSUFFICIENT_STORAGE,
            format!("{what} as the server allows ({setting})"),
        )
    }

    pub(crate) fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "not found")
    }

    pub(crate) fn with(self, name: HeaderName, value: HeaderValue) -> Self {
        Self {
            header: Some(Box::new((name, value))),
            ..self
        }
    }
}

impl From<Refusal> for Response {
    fn from(refusal: Refusal) -> Self {
        let mut response = whole(refusal.status, TEXT, format!("{}\n", refusal.reason));
        response
            .headers_mut()
            .extend(refusal.header.map(|header| *header));
        response
    }
}

impl From<PathError> for Refusal {
    fn from(error: PathError) -> Self {
        let status = if error == PathError::Reserved {
            StatusCode::FORBIDDEN
        } else {
            StatusCode::BAD_REQUEST
        };
        Self::new(status, error.to_string())
    }
}

/// The state folder could not be written.
impl From<davkeep_disk::Error> for Refusal {
    fn from(error: davkeep_disk::Error) -> Self {
        tracing::error!("{error}");
        match error {
            _ if davkeep_disk::durable::lacks_room(&error.cause) => Self::new(
                StatusCode::INSUFFICIENT_STORAGE,
                "the server's state disk is full",
            ),
            _ => Self::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "the server cannot write its state; its log has the cause",
            ),
        }
    }
}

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
            // Readers ask whether a file is there, so this is a change whose folder is not.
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
