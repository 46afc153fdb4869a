//! The body of a request.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyExt, Either};
use hyper::body::Incoming;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::reply::Refusal;
use crate::config::Limits;

const MAX_READ_AHEAD: u64 = 64 << 20;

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

/// A request's body, which counts and hashes what arrives. Clones share it.
#[derive(Clone)]
pub(crate) struct Tap(Arc<Mutex<Tapped>>);

struct Tapped {
    incoming: Incoming,
    read_ahead: VecDeque<io::Result<Frame<Bytes>>>,
    size: u64,
    digest: Sha256,
    /// It fails in place of any byte past this size, and in place of its end.
    cut_at: Option<u64>,
}

impl Tap {
    pub(crate) fn new(incoming: Incoming, cut_at: Option<u64>) -> Self {
        Self(Arc::new(Mutex::new(Tapped {
            cut_at,
            incoming,
            read_ahead: VecDeque::new(),
            size: 0,
            digest: Sha256::new(),
        })))
    }

    /// The size and the SHA-256 of what has arrived.
    pub(crate) fn summary(&self) -> (u64, String) {
        let tapped = self.0.lock();
        (tapped.size, hex::encode(tapped.digest.clone().finalize()))
    }

    /// hyper notices that a client has hung up only once its body has been read.
    pub(crate) async fn read_ahead(&self) {
        while let Some(frame) = std::future::poll_fn(|cx| self.0.lock().receive(cx)).await {
            let mut tapped = self.0.lock();
            let is_last = frame.is_err() || tapped.size > MAX_READ_AHEAD;
            tapped.read_ahead.push_back(frame);
            if is_last {
                return;
            }
        }
    }

    /// Reads what no route has wanted, so that the record has the whole body.
    pub(crate) async fn drain(mut self, stall: Duration) {
        while let Ok(Some(Ok(_))) = tokio::time::timeout(stall, self.frame()).await {}
    }
}

impl Tapped {
    fn receive(&mut self, cx: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if self.cut_at == Some(self.size) {
            return Poll::Ready(Some(Err(cut_error())));
        }
        let Some(frame) = ready!(Pin::new(&mut self.incoming).poll_frame(cx)) else {
            return Poll::Ready(self.cut_at.map(|_| Err(cut_error())));
        };
        let frame = frame.map_err(io::Error::other)?.map_data(|mut data| {
            if let Some(cut_at) = self.cut_at {
                data.truncate((cut_at - self.size) as usize);
            }
            self.size += data.len() as u64;
            self.digest.update(&data);
            data
        });
        Poll::Ready(Some(Ok(frame)))
    }
}

impl Body for Tap {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let mut tapped = self.0.lock();
        match tapped.read_ahead.pop_front() {
            Some(frame) => Poll::Ready(Some(frame)),
            None => tapped.receive(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        let tapped = self.0.lock();
        tapped.read_ahead.is_empty() && tapped.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let tapped = self.0.lock();
        if tapped.read_ahead.is_empty() {
            return tapped.incoming.size_hint();
        }
        SizeHint::default()
    }
}

fn cut_error() -> io::Error {
    io::Error::other("a fault has cut the body")
}
