//! The body of a request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Either};
use hyper::body::Incoming;

use super::refusal::Refusal;
use super::tap::Tap;
use crate::config::Limits;

pub(crate) type Request = http::Request<RequestBody>;

/// A request's body, and a flag that tells its connection whether it was read to the end.
pub(crate) struct RequestBody {
    pub(crate) source: Either<Incoming, Tap>,
    pub(crate) was_read: Option<Arc<AtomicBool>>,
}

/// A request's body, with a limit on its size and on how long it may stall.
pub(crate) struct LimitedBody {
    body: Either<Incoming, Tap>,
    was_read: Option<Arc<AtomicBool>>,
    limit: u64,
    /// What the configuration calls that limit.
    setting: &'static str,
    received: u64,
    stall: Duration,
    trailers: HeaderMap,
}

impl LimitedBody {
    pub(crate) fn upload(body: RequestBody, limits: &Limits) -> Result<Self, Refusal> {
        Self::new(
            body,
            limits.upload_size.0,
            "upload_size",
            limits.stall_timeout,
        )
    }

    /// For XML, and for the JSON of our own routes.
    pub(crate) fn xml(body: RequestBody, limits: &Limits) -> Result<Self, Refusal> {
        Self::new(body, limits.xml_size.0, "xml_size", limits.stall_timeout)
    }

    /// A body whose declared length is over the limit is refused at once.
    fn new(
        body: RequestBody,
        limit: u64,
        setting: &'static str,
        stall: Duration,
    ) -> Result<Self, Refusal> {
        let RequestBody { source, was_read } = body;
        let limited = Self {
            body: source,
            was_read,
            limit,
            setting,
            received: 0,
            stall,
            trailers: HeaderMap::new(),
        };
        limited.check(limited.body.size_hint().lower())?;
        Ok(limited)
    }

    /// The body is at least this long, by what was declared and what has arrived.
    pub(crate) fn known_len(&self) -> u64 {
        self.received + self.body.size_hint().lower()
    }

    /// Empty until the whole body has arrived.
    pub(crate) fn trailers(&self) -> &HeaderMap {
        &self.trailers
    }

    pub(crate) fn declared_len(&self) -> Option<u64> {
        self.body.size_hint().exact()
    }

    /// The next piece, or `None` once the whole body has arrived.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        while let Some(frame) = self.next_frame().await? {
            match frame.into_data() {
                Ok(data) => {
                    self.received += data.len() as u64;
                    self.check(self.received)?;
                    return Ok(Some(data));
                }
                Err(frame) => {
                    let trailers = frame.into_trailers().unwrap_or_default();
                    self.trailers.extend(trailers);
                }
            }
        }
        if let Some(was_read) = &self.was_read {
            was_read.store(true, Ordering::Relaxed);
        }
        Ok(None)
    }

    pub(crate) async fn collect(&mut self) -> Result<Vec<u8>, Refusal> {
        let mut whole = Vec::new();
        while let Some(piece) = self.next().await? {
            whole.extend_from_slice(&piece);
        }
        Ok(whole)
    }

    async fn next_frame(&mut self) -> Result<Option<Frame<Bytes>>, Refusal> {
        let Ok(frame) = tokio::time::timeout(self.stall, self.body.frame()).await else {
            let wait = humantime::format_duration(self.stall);
            let reason = format!("no part of the body arrived for {wait}");
            return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, reason));
        };
        frame
            .transpose()
            .map_err(|_| Refusal::bad_request("the body was cut short"))
    }

    fn check(&self, len: u64) -> Result<(), Refusal> {
        if len <= self.limit {
            return Ok(());
        }
        let reason = format!(
            "the body is larger than the server's limit of {} bytes ({})",
            self.limit, self.setting
        );
        Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason))
    }
}
