//! Finds the request lines in a stream of HTTP/1 requests, however the bytes are cut up.

/// hyper's own limit on a request's head is lower than this. But it reads the size line of a chunk
/// however long that is, so the scanner needs a limit too.
const MAX_LINE_LEN: usize = 512 << 10;

/// It follows valid requests exactly. After an invalid one, hyper closes the connection.
#[derive(Default)]
pub(super) struct Scanner {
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
    pub(super) fn scan(&mut self, bytes: &[u8]) -> Option<usize> {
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
