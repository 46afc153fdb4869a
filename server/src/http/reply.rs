//! Responses and their bodies, and the reply to a request that is not carried out.

use std::borrow::Cow;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::{BoxStream, Stream, StreamExt};
use headers::{CacheControl, Header, HeaderMapExt};
use http::header::{ALLOW, CONTENT_TYPE, HeaderName, HeaderValue};
use http::{HeaderMap, StatusCode};
use http_body::{Frame, SizeHint};
use rustix::io::Errno;
use serde::Serialize;

use crate::store::{PartlyDone, RootUnavailable};

pub(crate) const TEXT: &str = "text/plain; charset=utf-8";
pub(crate) const XML: &str = "application/xml; charset=utf-8";
pub(crate) const JSON: &str = "application/json";

pub(crate) type Response = http::Response<Body>;

pub(crate) enum Body {
    Whole(Bytes),
    Streamed(BoxStream<'static, io::Result<Bytes>>),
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

/// A reply of the API. No cache may keep it, because it can hold a token.
pub(crate) fn json(status: StatusCode, body: &impl Serialize) -> Response {
    let text = serde_json::to_string(body).expect("the API's types have only text keys");
    let mut response = whole(status, JSON, text + "\n");
    let no_store = CacheControl::new().with_no_store();
    response.headers_mut().typed_insert(no_store);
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
            Self::Whole(bytes) if bytes.is_empty() => Poll::Ready(None),
            Self::Whole(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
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

pub(crate) fn add_warnings(response: &mut Response, warnings: Vec<String>) {
    for warning in warnings {
        let name = davkeep_ignition::WARNING_HEADER;
        response.headers_mut().append(name, header(warning));
    }
}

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

    pub(crate) fn method_not_allowed(reason: impl Into<Cow<'static, str>>, allowed: &str) -> Self {
        let allowed = header(allowed.to_owned());
        Self::new(StatusCode::METHOD_NOT_ALLOWED, reason).with_value(ALLOW, allowed)
    }

    /// Gives it an error code, unless it has one.
    pub(crate) fn coded(mut self, code: &'static str) -> Self {
        let entry = self.headers.entry(davkeep_client::routes::ERROR);
        entry.or_insert(HeaderValue::from_static(code));
        self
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
        let mut response = whole(refusal.status, TEXT, format!("{}\n", refusal.reason));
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
        if error
            .get_ref()
            .is_some_and(|inner| inner.is::<RootUnavailable>())
        {
            return Self::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string());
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
