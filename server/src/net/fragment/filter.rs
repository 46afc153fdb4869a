//! The stream that hyper reads its requests from.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{http1, http2};

/// Scans what is read from `stream`. Writes pass through unchanged.
pub(in crate::net) struct FragmentFilter<S> {
    stream: S,
    client: IpAddr,
    scanner: Scanner,
}

enum Scanner {
    Http1(http1::Scanner),
    Http2(Box<http2::Scanner>),
}

impl<S> FragmentFilter<S> {
    pub(in crate::net) fn new(stream: S, client: IpAddr, is_http2: bool) -> Self {
        let scanner = if is_http2 {
            Scanner::Http2(Box::new(http2::Scanner::new()))
        } else {
            Scanner::Http1(http1::Scanner::default())
        };
        Self {
            stream,
            client,
            scanner,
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
        match &mut self.scanner {
            Scanner::Http1(scanner) => {
                if let Some(offset) = scanner.scan(bytes) {
                    // hyper answers a NUL with 400, after it has answered the earlier requests.
                    bytes[offset] = 0;
                    self.log_refusal();
                }
            }
            Scanner::Http2(scanner) => {
                if !scanner.accepts(bytes) {
                    // hyper does not tell a request which stream it came on. So the refusal cannot
                    // be tied to one request, and the whole connection ends.
                    buffer.set_filled(start);
                    self.log_refusal();
                    return Poll::Ready(Err(io::ErrorKind::InvalidData.into()));
                }
            }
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
