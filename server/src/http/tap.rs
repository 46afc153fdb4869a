//! A request's body that is measured, and perhaps cut, for a test.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

const MAX_READ_AHEAD: u64 = 64 << 20;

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
