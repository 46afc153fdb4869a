use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::io::poll_read_buf;

use super::registry::Activity;

/// rustls asks for one record at a time, and a system call for each would be a third of an upload's cost.
const READ_AHEAD: usize = 128 << 10;
/// The kernel would take megabytes for a slow reader, and the connection would look idle long before they had left.
#[cfg(target_os = "linux")]
const MOST_UNSENT: u32 = 512 << 10;

/// A TCP stream whose writes count as progress. Reads do not, or a trickle of header bytes would hold it open.
pub(crate) struct Socket<'a> {
    pub(crate) stream: &'a mut TcpStream,
    activity: &'a Activity,
    /// It has memory only while the client is sending much, so that an idle connection stays small.
    ahead: Vec<u8>,
    taken: usize,
}

impl<'a> Socket<'a> {
    pub(crate) fn new(stream: &'a mut TcpStream, activity: &'a Activity) -> Self {
        #[cfg(target_os = "linux")]
        let _ = SockRef::from(&*stream).set_tcp_notsent_lowat(MOST_UNSENT);
        Self {
            stream,
            activity,
            ahead: Vec::new(),
            taken: 0,
        }
    }

    fn note(
        &self,
        mut written: Poll<io::Result<usize>>,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        // The kernel wakes a writer only when much has left, but takes more as soon as the client has read anything.
        if written.is_pending()
            && self.activity.needs_probe.swap(false, Ordering::Relaxed)
            && let Ok(len) = SockRef::from(&*self.stream).send_vectored(slices)
        {
            written = Poll::Ready(Ok(len));
        }
        if written.is_ready() {
            self.activity.progressed.store(true, Ordering::Relaxed);
        }
        written
    }
}

impl AsyncRead for Socket<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let Self {
            stream,
            activity,
            ahead,
            taken,
        } = self.get_mut();
        if ahead.capacity() == 0 {
            ready!(Pin::new(stream).poll_read(context, buffer))?;
            ahead.reserve(if buffer.remaining() == 0 {
                READ_AHEAD
            } else {
                0
            });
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
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut *self.stream).poll_write(context, bytes);
        self.note(written, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut *self.stream).poll_write_vectored(context, slices);
        self.note(written, slices)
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
