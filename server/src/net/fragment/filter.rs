//! The stream that hyper reads its requests from.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::http1::Scanner;

/// Scans what is read from `stream`. Writes pass through unchanged.
pub(in crate::net) struct FragmentFilter<S> {
    stream: S,
    client: IpAddr,
    /// `None` for HTTP/2.
    scanner: Option<Scanner>,
}

impl<S> FragmentFilter<S> {
    pub(in crate::net) fn new(stream: S, client: IpAddr, is_http2: bool) -> Self {
        Self {
            stream,
            client,
            scanner: (!is_http2).then(Scanner::default),
        }
    }

    fn log_refusal(&self) {
        let reason = "it is malformed, or its path has a #, which must be sent as %23";
        tracing::info!(target: "access", { client = %self.client, reason }, "request refused");
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for FragmentFilter<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let bytes = &mut buffer.filled_mut()[start..];
        if let Some(offset) = self.scanner.as_mut().and_then(|it| it.scan(bytes)) {
            // hyper answers a NUL with 400, after it has answered the earlier requests.
            bytes[offset] = 0;
            self.log_refusal();
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for FragmentFilter<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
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
