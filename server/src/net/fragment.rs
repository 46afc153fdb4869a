//! Refuses an HTTP/1.1 request whose target has a `#`.
//!
//! hyper silently drops the fragment, so a careless client's `DELETE /d/#x` would delete `/d/`.
//! The fragment can be seen only in the raw bytes of the connection. Over HTTP/2 that would
//! take a second HPACK decoder, and its clients strip a fragment before they send.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// hyper's own limit on a request's head is lower than this. But it reads the size line of a chunk
/// however long that is, so the scanner needs a limit too.
const MAX_LINE_LEN: usize = 512 << 10;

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

/// It follows valid requests exactly. After an invalid one, hyper closes the connection.
#[derive(Default)]
struct Scanner {
    expected: LineKind,
    /// As much of the current line as has arrived.
    line: Vec<u8>,
    /// How many bytes of a body come before the next line.
    bytes_to_skip: u64,
    content_length: u64,
    is_chunked: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum LineKind {
    #[default]
    Request,
    Header,
    ChunkSize,
    Trailer,
}

impl Scanner {
    /// Takes the next bytes. Returns the offset of a `#` in a request line, or of a byte in a line
    /// that is too long.
    fn scan(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut offset = 0;
        while offset < bytes.len() {
            let rest = &bytes[offset..];
            if self.bytes_to_skip > 0 {
                let skipped = self.bytes_to_skip.min(rest.len() as u64);
                self.bytes_to_skip -= skipped;
                offset += skipped as usize;
                continue;
            }
            let piece = match rest.iter().position(|&byte| byte == b'\n') {
                Some(newline) => &rest[..=newline],
                None => rest,
            };
            if self.expected == LineKind::Request
                && let Some(hash) = piece.iter().position(|&byte| byte == b'#')
            {
                return Some(offset + hash);
            }
            if self.line.len() > MAX_LINE_LEN {
                return Some(offset);
            }
            self.line.extend_from_slice(piece);
            offset += piece.len();
            if piece.ends_with(b"\n") {
                self.end_line();
                self.line.clear();
            }
        }
        None
    }

    fn end_line(&mut self) {
        let line = self.line.trim_ascii();
        match self.expected {
            LineKind::Request if line.is_empty() => {}
            LineKind::Request => {
                self.expected = LineKind::Header;
                self.content_length = 0;
                self.is_chunked = false;
            }
            LineKind::Header if line.is_empty() => {
                if self.is_chunked {
                    self.expected = LineKind::ChunkSize;
                } else {
                    self.expected = LineKind::Request;
                    self.bytes_to_skip = self.content_length;
                }
            }
            LineKind::Header => {
                if header_value(line, b"transfer-encoding:").is_some() {
                    self.is_chunked = true;
                }
                if let Some(value) = header_value(line, b"content-length:") {
                    self.content_length = leading_number(value, 10);
                }
            }
            LineKind::ChunkSize => match leading_number(line, 16) {
                0 => self.expected = LineKind::Trailer,
                size => self.bytes_to_skip = size.saturating_add(b"\r\n".len() as u64),
            },
            LineKind::Trailer if self.line == b"\r\n" => self.expected = LineKind::Request,
            LineKind::Trailer => {}
        }
    }
}

/// `name` includes the colon.
fn header_value<'a>(line: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let (start, value) = line.split_at_checked(name.len())?;
    if start.eq_ignore_ascii_case(name) {
        Some(value.trim_ascii())
    } else {
        None
    }
}

/// Parses the digits at the start of `text`. A number that is too large becomes `u64::MAX`.
fn leading_number(text: &[u8], radix: u32) -> u64 {
    let mut number: u64 = 0;
    for &byte in text {
        let Some(digit) = char::from(byte).to_digit(radix) else {
            break;
        };
        number = number
            .saturating_mul(radix.into())
            .saturating_add(digit.into());
    }
    number
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    prop_compose! {
        /// A good request whose headers and body are full of what looks like a bad one.
        fn harmless_request()(
            blank_line in "(\r\n)?",
            pieces in prop::collection::vec("(DELETE /d/#x HTTP/1.1|\r\n|0|#){1,4}", 0..3),
            is_chunked in any::<bool>(),
            extension in "(;a=#)?",
            trailer in "(T: #\r\n)?",
        ) -> String {
            let head = format!("{blank_line}PUT /f HTTP/1.1\r\nReferer: /#\r\n");
            if is_chunked {
                let chunks: String = pieces
                    .iter()
                    .map(|piece| format!("{:X}{extension}\r\n{piece}\r\n", piece.len()))
                    .collect();
                format!("{head}Transfer-Encoding: chunked\r\n\r\n{chunks}0\r\n{trailer}\r\n")
            } else {
                let body = pieces.concat();
                format!("{head}CONTENT-length:  0{}\r\n\r\n{body}", body.len())
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn only_the_hash_in_a_request_line_is_found(
            earlier_requests in prop::collection::vec(harmless_request(), 0..4),
            read_size in 1..200usize,
        ) {
            let stream = earlier_requests.concat() + "GET /d/#";
            let mut scanner = Scanner::default();
            let mut found = None;
            for (index, piece) in stream.as_bytes().chunks(read_size).enumerate() {
                if let Some(offset) = scanner.scan(piece) {
                    found = Some(index * read_size + offset);
                    break;
                }
            }
            prop_assert_eq!(found, Some(stream.len() - 1));
        }
    }
}
