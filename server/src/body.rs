use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use crate::reply::Refusal;

/// A request's body, and a flag that tells its connection whether it was read to the end.
pub(crate) struct RequestBody {
    pub(crate) incoming: Incoming,
    pub(crate) was_read: Option<Arc<AtomicBool>>,
}

/// A request's body, which may neither pass a size nor stall.
pub(crate) struct LimitedBody {
    body: Incoming,
    was_read: Option<Arc<AtomicBool>>,
    limit: u64,
    received: u64,
    stall: Duration,
}

impl LimitedBody {
    /// Refuses at once a body whose declared length is too much.
    pub(crate) fn new(body: RequestBody, limit: u64, stall: Duration) -> Result<Self, Refusal> {
        let limited = Self { body: body.incoming, was_read: body.was_read, limit, received: 0, stall };
        limited.check(limited.body.size_hint().lower())?;
        Ok(limited)
    }

    pub(crate) fn declared_len(&self) -> Option<u64> {
        self.body.size_hint().exact()
    }

    /// The next piece; `None` once the whole body has arrived.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        loop {
            let frame = tokio::time::timeout(self.stall, self.body.frame()).await.map_err(|_| {
                let wait = humantime::format_duration(self.stall);
                Refusal::new(StatusCode::REQUEST_TIMEOUT, format!("no part of the body arrived for {wait}"))
            })?;
            let Some(frame) = frame else {
                self.was_read.iter().for_each(|flag| flag.store(true, Ordering::Relaxed));
                return Ok(None);
            };
            if let Ok(data) = frame.map_err(|_| Refusal::bad_request("the body was cut short"))?.into_data() {
                self.received += data.len() as u64;
                self.check(self.received)?;
                return Ok(Some(data));
            }
        }
    }

    pub(crate) async fn collect(mut self) -> Result<Vec<u8>, Refusal> {
        let mut whole = Vec::new();
        while let Some(piece) = self.next().await? {
            whole.extend_from_slice(&piece);
        }
        Ok(whole)
    }

    fn check(&self, len: u64) -> Result<(), Refusal> {
        if len <= self.limit {
            return Ok(());
        }
        let reason = format!("the body is larger than the server's limit of {} bytes", self.limit);
        Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason))
    }
}
