//! The TCP stream under a connection. It reads ahead, and reports its writes as progress.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll, ready};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio_util::io::poll_read_buf;

/// rustls asks for one record at a time. A system call for each would be a third of the cost of an
/// upload.
const READ_AHEAD: usize = 128 << 10;

/// Without this limit, the kernel would queue megabytes for a slow reader. The connection would
/// then look idle long before they had been sent.
#[cfg(target_os = "linux")]
const MAX_UNSENT: u32 = 512 << 10;

/// Only writes count as progress. If reads did, a client could hold the connection open by sending
/// its headers a byte at a time.
pub(super) struct Socket<'a> {
    stream: &'a mut TcpStream,
    pub(super) activity: &'a Activity,
    /// This is allocated only while the client is sending much, so an idle connection stays small.
    read_ahead: Vec<u8>,
    /// How much of `read_ahead` has been passed on.
    consumed: usize,
}

impl<'a> Socket<'a> {
    pub(super) fn new(stream: &'a mut TcpStream, activity: &'a Activity) -> Self {
        #[cfg(target_os = "linux")]
        let _ = SockRef::from(&*stream).set_tcp_notsent_lowat(MAX_UNSENT);
        Self {
            stream,
            activity,
            read_ahead: Vec::new(),
            consumed: 0,
        }
    }

    /// The address that the client connected to.
    pub(super) fn local_ip(&self) -> Option<IpAddr> {
        let address = self.stream.local_addr().ok()?;
        Some(address.ip().to_canonical())
    }

    /// Refills `read_ahead`, which has been used up.
    fn poll_refill(&mut self, context: &mut Context) -> Poll<io::Result<usize>> {
        self.read_ahead.clear();
        self.consumed = 0;
        let read = poll_read_buf(Pin::new(&mut *self.stream), context, &mut self.read_ahead);
        if read.is_pending() && !self.activity.is_handling_request() {
            self.read_ahead = Vec::new();
        }
        read
    }

    /// Takes the outcome of an attempt to write `slices`, and records any progress.
    fn record_write(
        &self,
        mut written: Poll<io::Result<usize>>,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        // The kernel wakes a writer only when much has been sent. But it accepts more as soon as
        // the client has read anything. So a direct write tells a slow reader from a stalled one.
        if written.is_pending()
            && self.activity.needs_probe.take()
            && let Ok(len) = SockRef::from(&*self.stream).send_vectored(slices)
        {
            written = Poll::Ready(Ok(len));
        }
        if written.is_ready() {
            self.activity.has_written.set();
        }
        written
    }
}

impl AsyncRead for Socket<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.read_ahead.capacity() == 0 {
            ready!(Pin::new(&mut *self.stream).poll_read(context, buffer))?;
            // A read that fills the caller's buffer is a sign that more is coming.
            if buffer.remaining() == 0 {
                self.read_ahead.reserve(READ_AHEAD);
            }
            return Poll::Ready(Ok(()));
        }
        if self.consumed == self.read_ahead.len() {
            ready!(self.poll_refill(context))?;
        }
        let available = &self.read_ahead[self.consumed..];
        let len = available.len().min(buffer.remaining());
        buffer.put_slice(&available[..len]);
        self.consumed += len;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut *self.stream).poll_write(context, bytes);
        self.record_write(written, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut *self.stream).poll_write_vectored(context, slices);
        self.record_write(written, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream).poll_shutdown(context)
    }
}

#[derive(Default)]
pub(super) struct Activity {
    /// The client has begun its TLS handshake.
    pub(super) has_sent_hello: Flag,
    /// The client has shown a certificate.
    pub(super) has_certificate: Flag,
    pub(super) has_sent_request: Flag,
    /// A request was answered before its body had been read.
    pub(super) has_unread_body: Flag,
    /// Something was sent since the last call of [`Activity::take_progress`].
    pub(super) has_written: Flag,
    /// The stall timer wants to know whether the client has read anything.
    pub(super) needs_probe: Flag,
    /// Wakes the connection when it has to close to make room for another.
    pub(super) evicted: Notify,
    open_requests: AtomicUsize,
    open_bodies: AtomicUsize,
}

/// A boolean that threads share. It orders no other memory.
#[derive(Default)]
pub(super) struct Flag(AtomicBool);

/// Counts one request as being worked on, until it is dropped.
pub(super) struct RequestGuard(Arc<Activity>);

/// Counts one response body as being sent, until it is dropped.
pub(super) struct BodyGuard(Arc<Activity>);

impl Activity {
    pub(super) fn start_request(self: &Arc<Self>) -> RequestGuard {
        self.open_requests.fetch_add(1, Relaxed);
        self.has_sent_request.set();
        RequestGuard(Arc::clone(self))
    }

    pub(super) fn start_body(self: &Arc<Self>) -> BodyGuard {
        self.open_bodies.fetch_add(1, Relaxed);
        BodyGuard(Arc::clone(self))
    }

    /// Whether anything was sent since the last call, or a request is being worked on.
    pub(super) fn take_progress(&self) -> bool {
        self.has_written.take() || self.is_handling_request()
    }

    pub(super) fn is_handling_request(&self) -> bool {
        self.open_requests.load(Relaxed) > 0
    }

    pub(super) fn is_idle(&self) -> bool {
        !self.is_handling_request() && self.open_bodies.load(Relaxed) == 0
    }
}

impl Flag {
    pub(super) fn get(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub(super) fn set(&self) {
        self.0.store(true, Relaxed);
    }

    /// Clears the flag, and returns whether it was set.
    pub(super) fn take(&self) -> bool {
        self.0.swap(false, Relaxed)
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        self.0.open_requests.fetch_sub(1, Relaxed);
    }
}

impl Drop for BodyGuard {
    fn drop(&mut self) {
        self.0.open_bodies.fetch_sub(1, Relaxed);
    }
}
