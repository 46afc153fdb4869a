//! The TCP stream under a connection. It reads ahead, and reports its writes as progress.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::io::poll_read_buf;

use super::activity::Activity;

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
