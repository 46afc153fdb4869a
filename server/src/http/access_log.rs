//! A request's line in the log. It is written after the response, so it can say how that ended.

use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use headers::{ContentLength, HeaderMapExt};
use http::request::Parts;
use http::{Method, Uri};
use http_body::{Body as _, Frame, SizeHint};

use super::reply::{Body, Response};
use crate::access::Caller;
use crate::store::StorePath;

/// What nginx logs for a client that left before there was an answer.
const CLIENT_LEFT: u16 = 499;

/// It is written when it is dropped. It leaves out the query and the headers, which can hold tokens.
pub(crate) struct LogLine {
    client: IpAddr,
    method: Method,
    path: String,
    destination: Option<String>,
    start: Instant,
    pub(crate) caller: Option<Caller>,
    pub(crate) serial: Option<String>,
    status: u16,
    sent: u64,
    /// The length of the whole body, once that is known.
    expected: Option<u64>,
}

/// A response's body, which counts what is taken from it.
pub(crate) struct LoggedBody {
    pub(crate) body: Body,
    line: Option<Box<LogLine>>,
}

impl LogLine {
    /// `None` if requests are not logged.
    pub(crate) fn begin(client: IpAddr, request: &Parts) -> Option<Box<Self>> {
        if !tracing::enabled!(target: "access", tracing::Level::INFO) {
            return None;
        }
        let destination = request
            .headers
            .get("destination")
            .and_then(|value| Uri::try_from(value.as_bytes()).ok());
        Some(Box::new(Self {
            client,
            method: request.method.clone(),
            path: readable(&request.uri),
            destination: destination.as_ref().map(readable),
            start: Instant::now(),
            caller: None,
            serial: None,
            status: CLIENT_LEFT,
            sent: 0,
            expected: None,
        }))
    }
}

impl Drop for LogLine {
    fn drop(&mut self) {
        tracing::info!(
            target: "access",
            {
                client = %self.client,
                caller = %self.caller.as_ref().map_or("-".to_owned(), Caller::to_string),
                method = %self.method,
                path = self.path,
                status = self.status,
                bytes = self.sent,
                ms = self.start.elapsed().as_millis() as u64,
                destination = self.destination,
                serial = self.serial.as_ref().map(tracing::field::display),
                cut_off = (self.expected != Some(self.sent)).then_some(true),
            },
            "request"
        );
    }
}

impl LoggedBody {
    pub(crate) fn wrap(response: Response, mut line: Option<Box<LogLine>>) -> http::Response<Self> {
        if let Some(line) = &mut line {
            let declared = || Some(response.headers().typed_get::<ContentLength>()?.0);
            line.status = response.status().as_u16();
            line.expected = if line.method == Method::HEAD {
                Some(0)
            } else {
                response.body().size_hint().exact().or_else(declared)
            };
        }
        response.map(|body| Self { body, line })
    }
}

impl http_body::Body for LoggedBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if let Some(line) = &mut self.line {
            match &frame {
                Some(Ok(frame)) => line.sent += frame.data_ref().map_or(0, Bytes::len) as u64,
                Some(Err(_)) => {}
                None => line.expected = Some(line.sent),
            }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// One spelling for each file, so that a search finds every request for it.
/// A path that cannot name a file is logged as it came.
fn readable(url: &Uri) -> String {
    match StorePath::from_url(url.path()) {
        Ok(path) if StorePath::names_folder(url.path()) && !path.is_root() => path.to_text() + "/",
        Ok(path) => path.to_text(),
        Err(_) => url.path().to_owned(),
    }
}
