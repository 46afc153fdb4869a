use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::io::poll_read_buf;

use super::registry::Activity;

/// rustls asks for one record at a time, and a system call for each would be a third of an upload's cost.
const READ_AHEAD: usize = 128 << 10;

/// A TCP stream whose writes count as progress. Reads do not, or a trickle of header bytes would hold it open.
pub(super) struct Socket<'a> {
    pub(super) stream: &'a mut TcpStream,
    activity: &'a Activity,
    /// It has memory only while the client is sending much, so that an idle connection stays small.
    ahead: Vec<u8>,
    taken: usize,
}

impl<'a> Socket<'a> {
    pub(super) fn new(stream: &'a mut TcpStream, activity: &'a Activity) -> Self {
        Self { stream, activity, ahead: Vec::new(), taken: 0 }
    }

    fn note(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.activity.progressed.store(true, Ordering::Relaxed);
        }
        written
    }
}

impl AsyncRead for Socket<'_> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let Self { stream, activity, ahead, taken } = self.get_mut();
        if ahead.capacity() == 0 {
            ready!(Pin::new(stream).poll_read(context, buffer))?;
            ahead.reserve(if buffer.remaining() == 0 { READ_AHEAD } else { 0 });
            return Poll::Ready(Ok(()));
        }
        if *taken == ahead.len() {
            ahead.clear();
            *taken = 0;
            let read = poll_read_buf(Pin::new(stream), context, ahead);
            if read.is_pending() && activity.working.load(Ordering::Relaxed) == 0 {
                *ahead = Vec::new();
            }
            ready!(read)?;
        }
        let len = buffer.remaining().min(ahead.len() - *taken);
        buffer.put_slice(&ahead[*taken..][..len]);
        *taken += len;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket<'_> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut *self.stream).poll_write(context, bytes);
        self.note(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut *self.stream).poll_write_vectored(context, slices);
        self.note(written)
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
