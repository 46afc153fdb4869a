//! Finds the `:path` of each request in a stream of HTTP/2 frames (RFC 9113).

use loona_hpack::Decoder;

const PREFACE: usize = 24;
const FRAME_HEADER: usize = 9;
/// The size that the protocol starts with, and that we never raise.
const TABLE_SIZE: usize = 4096;

const HEADERS: u8 = 0x1;
const CONTINUATION: u8 = 0x9;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

/// It holds no more than hyper reads, and hyper closes a connection whose frames or headers are too large.
pub(crate) struct Scanner {
    /// Bytes that come before the next frame.
    skip: usize,
    /// As much of the current frame as has arrived.
    frame: Vec<u8>,
    /// The compressed headers of the current request.
    block: Vec<u8>,
    decoder: Decoder<'static>,
}

impl Scanner {
    pub(crate) fn new() -> Self {
        let mut decoder = Decoder::new();
        decoder.set_max_allowed_table_size(TABLE_SIZE);
        Self {
            skip: PREFACE,
            frame: Vec::new(),
            block: Vec::new(),
            decoder,
        }
    }

    /// Takes the next bytes. Returns whether all requests that end in them can be read, and have no `#` in their path.
    pub(crate) fn accepts(&mut self, mut bytes: &[u8]) -> bool {
        while !bytes.is_empty() {
            let wanted = if self.skip > 0 {
                self.skip
            } else {
                self.frame_len() - self.frame.len()
            };
            let (piece, rest) = bytes.split_at(wanted.min(bytes.len()));
            bytes = rest;
            if self.skip > 0 {
                self.skip -= piece.len();
                continue;
            }
            self.frame.extend_from_slice(piece);
            if self.frame.len() < FRAME_HEADER {
                continue;
            }
            if !matches!(self.frame[3], HEADERS | CONTINUATION) {
                self.skip = self.frame_len() - FRAME_HEADER;
                self.frame.clear();
            } else if self.frame.len() == self.frame_len() && self.end_frame() != Some(true) {
                return false;
            }
        }
        true
    }

    /// That of the header alone, until the header has arrived.
    fn frame_len(&self) -> usize {
        match self.frame.first_chunk::<FRAME_HEADER>() {
            Some(&[a, b, c, ..]) => FRAME_HEADER + u32::from_be_bytes([0, a, b, c]) as usize,
            None => FRAME_HEADER,
        }
    }

    /// `None` if the frame is malformed.
    fn end_frame(&mut self) -> Option<bool> {
        let frame = std::mem::take(&mut self.frame);
        let (kind, flags) = (frame[3], frame[4]);
        let mut payload = &frame[FRAME_HEADER..];
        if kind == HEADERS && flags & PADDED != 0 {
            let (padding, rest) = payload.split_first()?;
            payload = &rest[..rest.len().checked_sub(usize::from(*padding))?];
        }
        if kind == HEADERS && flags & PRIORITY != 0 {
            payload = payload.get(5..)?;
        }
        self.block.extend_from_slice(payload);
        if flags & END_HEADERS == 0 {
            return Some(true);
        }
        let mut has_hash = false;
        let look = |name: std::borrow::Cow<[u8]>, value: std::borrow::Cow<[u8]>| {
            has_hash |= *name == *b":path" && value.contains(&b'#');
        };
        self.decoder
            .decode_with_cb(&std::mem::take(&mut self.block), look)
            .ok()?;
        Some(!has_hash)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [
            &(payload.len() as u32).to_be_bytes()[1..],
            &[kind, flags, 0, 0, 0, 1],
            payload,
        ]
        .concat()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn only_a_hash_in_a_path_is_refused(paths in prop::collection::vec("/[ab#]{0,2}", 1..4), cut: prop::sample::Index, size in 1..60usize) {
            let mut encoder = loona_hpack::Encoder::new();
            let mut stream = vec![b'#'; PREFACE];
            for path in &paths {
                let block = encoder.encode([(&b":path"[..], path.as_bytes()), (b"referer", b"/#")]);
                let (first, second) = block.split_at(cut.index(block.len()));
                stream.extend(frame(HEADERS, PADDED | PRIORITY, &[&[2, 0, 0, 0, 0, 0], first, b"##"].concat()));
                stream.extend(frame(CONTINUATION, END_HEADERS, second));
                stream.extend([frame(0, 0, b"#data"), frame(0, 1, b"")].concat());
            }
            let mut scanner = Scanner::new();
            prop_assert_eq!(stream.chunks(size).all(|piece| scanner.accepts(piece)), !paths.concat().contains('#'));
        }
    }
}
