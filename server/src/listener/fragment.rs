use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::registry::Activity;

/// Makes hyper refuse a request line with a `#` in its target.
///
/// It would otherwise drop the fragment in silence, and a careless client's `DELETE /d/#x` would delete `/d/`.
pub(super) struct NoFragments<'a, S> {
    pub(super) stream: S,
    pub(super) activity: &'a Activity,
}

impl<S: AsyncRead + Unpin> AsyncRead for NoFragments<'_, S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        // While a request is being worked on, what arrives is its body.
        if self.activity.working.load(Ordering::Relaxed) == 0 {
            let mut words = buffer.filled_mut()[start..].splitn_mut(3, |byte| *byte == b' ');
            if let (Some(b"DELETE" | b"MOVE" | b"COPY" | b"PUT" | b"MKCOL"), Some(target)) =
                (words.next().as_deref(), words.next())
                && (target.starts_with(b"/") || target.starts_with(b"http"))
                && let Some(hash) = target.iter_mut().take_while(|byte| **byte != b'\n').find(|byte| **byte == b'#')
            {
                *hash = 0;
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for NoFragments<'_, S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
