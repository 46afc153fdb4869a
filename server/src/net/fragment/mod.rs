//! Refuses a request whose target has a `#`.
//!
//! hyper drops the fragment in silence, so a careless client's `DELETE /d/#x` would delete `/d/`. It shows only in the
//! bytes of the connection.

mod http1;
mod http2;

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(crate) struct NoFragments<S> {
    stream: S,
    client: IpAddr,
    scanner: Scanner,
}

enum Scanner {
    Http1(http1::Scanner),
    Http2(Box<http2::Scanner>),
}

impl<S> NoFragments<S> {
    pub(crate) fn new(stream: S, client: IpAddr, is_http2: bool) -> Self {
        let scanner = if is_http2 {
            Scanner::Http2(Box::new(http2::Scanner::new()))
        } else {
            Scanner::Http1(Default::default())
        };
        Self {
            stream,
            client,
            scanner,
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for NoFragments<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let bytes = &mut buffer.filled_mut()[start..];
        let outcome = match &mut self.scanner {
            Scanner::Http1(scanner) => {
                let Some(hash) = scanner.scan(bytes) else {
                    return Poll::Ready(Ok(()));
                };
                // hyper answers this byte with 400, after the requests before it.
                bytes[hash] = 0;
                Ok(())
            }
            Scanner::Http2(scanner) => {
                if scanner.accepts(bytes) {
                    return Poll::Ready(Ok(()));
                }
                // Nothing tells a request which stream it came on, so the whole connection ends.
                buffer.set_filled(start);
                Err(io::ErrorKind::InvalidData.into())
            }
        };
        let reason = "it is malformed, or its path has a #, which must be sent as %23";
        tracing::info!(target: "access", { client = %self.client, reason }, "request refused");
        Poll::Ready(outcome)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for NoFragments<S> {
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
