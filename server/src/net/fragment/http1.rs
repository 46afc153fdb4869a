//! Finds the request lines in a stream of HTTP/1 requests, however the bytes are cut up.

/// hyper refuses a shorter head than this, but reads a chunk's size line of any length.
const LONGEST_LINE: usize = 512 << 10;

/// It follows valid requests exactly. After any other, hyper closes the connection.
#[derive(Default)]
pub(crate) struct Scanner {
    part: Part,
    /// As much of the current line as has arrived.
    line: Vec<u8>,
    /// Bytes of a body that come before the next line.
    skip: u64,
    content_length: u64,
    is_chunked: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    RequestLine,
    Header,
    ChunkSize,
    Trailer,
}

impl Scanner {
    /// Takes the next bytes. Returns where a request line in them has a `#`.
    pub(crate) fn scan(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        while at < bytes.len() {
            let rest = &bytes[at..];
            if self.skip > 0 {
                let skipped = self.skip.min(rest.len() as u64);
                self.skip -= skipped;
                at += skipped as usize;
                continue;
            }
            let piece = rest
                .split_inclusive(|&byte| byte == b'\n')
                .next()
                .unwrap_or(rest);
            if self.part == Part::RequestLine
                && let Some(hash) = piece.iter().position(|&byte| byte == b'#')
            {
                return Some(at + hash);
            }
            if self.line.len() > LONGEST_LINE {
                return Some(at);
            }
            self.line.extend_from_slice(piece);
            at += piece.len();
            if piece.ends_with(b"\n") {
                self.end_line();
                self.line.clear();
            }
        }
        None
    }

    fn end_line(&mut self) {
        let line = self.line.trim_ascii();
        match self.part {
            Part::RequestLine if line.is_empty() => {}
            Part::RequestLine => {
                self.part = Part::Header;
                self.content_length = 0;
                self.is_chunked = false;
            }
            Part::Header if line.is_empty() && self.is_chunked => self.part = Part::ChunkSize,
            Part::Header if line.is_empty() => {
                self.part = Part::RequestLine;
                self.skip = self.content_length;
            }
            Part::Header => {
                self.is_chunked |= value(line, b"transfer-encoding:").is_some();
                self.content_length = value(line, b"content-length:")
                    .map_or(self.content_length, |it| number(it, 10));
            }
            Part::ChunkSize => match number(line, 16) {
                0 => self.part = Part::Trailer,
                size => self.skip = size.saturating_add(b"\r\n".len() as u64),
            },
            Part::Trailer if self.line == b"\r\n" => self.part = Part::RequestLine,
            Part::Trailer => {}
        }
    }
}

fn value<'a>(line: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let (start, value) = line.split_at_checked(name.len())?;
    start
        .eq_ignore_ascii_case(name)
        .then_some(value.trim_ascii())
}

/// The digits at the start of `text`.
fn number(text: &[u8], radix: u32) -> u64 {
    let digits = text
        .iter()
        .map_while(|&byte| char::from(byte).to_digit(radix));
    digits.fold(0, |number: u64, digit| {
        number
            .saturating_mul(radix.into())
            .saturating_add(digit.into())
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Its headers and its body are full of what looks like a bad request.
    fn harmless_request() -> impl Strategy<Value = String> {
        let bodies = prop::collection::vec("(DELETE /d/#x HTTP/1.1|\r\n|0|#){1,4}", 0..3);
        ("(\r\n)?", bodies, any::<bool>(), "(;a=#)?", "(T: #\r\n)?").prop_map(
            |(blank, pieces, is_chunked, extension, trailer)| {
                let head = format!("{blank}PUT /f HTTP/1.1\r\nReferer: /#\r\n");
                if !is_chunked {
                    return format!(
                        "{head}CONTENT-length:  0{}\r\n\r\n{}",
                        pieces.concat().len(),
                        pieces.concat()
                    );
                }
                let chunks: String = pieces
                    .iter()
                    .map(|piece| format!("{:X}{extension}\r\n{piece}\r\n", piece.len()))
                    .collect();
                format!("{head}Transfer-Encoding: chunked\r\n\r\n{chunks}0\r\n{trailer}\r\n")
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn only_the_hash_in_a_request_line_is_found(before in prop::collection::vec(harmless_request(), 0..4), size in 1..200usize) {
            let stream = before.concat() + "GET /d/#";
            let mut scanner = Scanner::default();
            let mut pieces = stream.as_bytes().chunks(size).enumerate();
            let found = pieces.find_map(|(index, piece)| Some(index * size + scanner.scan(piece)?));
            prop_assert_eq!(found, Some(stream.len() - 1));
        }
    }
}
