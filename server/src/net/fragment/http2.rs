//! Finds the `:path` of each request in a stream of HTTP/2 frames (RFC 9113).

use std::borrow::Cow;

use loona_hpack::Decoder;

const PREFACE_LEN: usize = 24;
/// The size of the HPACK table that the protocol starts with. The server never raises it.
const TABLE_SIZE: usize = 4096;

// A frame's header starts with the length of its payload in three bytes, its type and its flags.
const FRAME_HEADER_LEN: usize = 9;
const TYPE_OFFSET: usize = 3;
const FLAGS_OFFSET: usize = 4;
const PRIORITY_LEN: usize = 5;

// Frame types.
const HEADERS: u8 = 0x1;
const CONTINUATION: u8 = 0x9;

// Flags.
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

/// Its buffers need no limit of their own. They hold no more than hyper reads, and hyper closes a
/// connection whose frames or headers are too large.
pub(super) struct Scanner {
    /// How many bytes come before the next frame.
    bytes_to_skip: usize,
    /// As much of the current frame as has arrived.
    frame: Vec<u8>,
    /// The compressed headers of the current request.
    header_block: Vec<u8>,
    decoder: Decoder<'static>,
}

impl Scanner {
    pub(super) fn new() -> Self {
        let mut decoder = Decoder::new();
        decoder.set_max_allowed_table_size(TABLE_SIZE);
        Self {
            bytes_to_skip: PREFACE_LEN,
            frame: Vec::new(),
            header_block: Vec::new(),
            decoder,
        }
    }

    /// Takes the next bytes. Returns false if a request whose headers end in them is malformed, or
    /// has a `#` in its path.
    pub(super) fn accepts(&mut self, mut bytes: &[u8]) -> bool {
        while !bytes.is_empty() {
            if self.bytes_to_skip > 0 {
                let skipped = self.bytes_to_skip.min(bytes.len());
                self.bytes_to_skip -= skipped;
                bytes = &bytes[skipped..];
                continue;
            }
            let missing = self.frame_len() - self.frame.len();
            let (piece, rest) = bytes.split_at(missing.min(bytes.len()));
            self.frame.extend_from_slice(piece);
            bytes = rest;
            if self.frame.len() < FRAME_HEADER_LEN {
                continue;
            }
            if !matches!(self.frame[TYPE_OFFSET], HEADERS | CONTINUATION) {
                self.bytes_to_skip = self.frame_len() - FRAME_HEADER_LEN;
                self.frame.clear();
            } else if self.frame.len() == self.frame_len() && !self.accepts_frame() {
                return false;
            }
        }
        true
    }

    /// The length of the current frame. Until its header has arrived, only the header counts.
    fn frame_len(&self) -> usize {
        let Some(&[high, middle, low, ..]) = self.frame.first_chunk::<FRAME_HEADER_LEN>() else {
            return FRAME_HEADER_LEN;
        };
        FRAME_HEADER_LEN + u32::from_be_bytes([0, high, middle, low]) as usize
    }

    /// Consumes the current frame, which is a complete HEADERS or CONTINUATION frame.
    fn accepts_frame(&mut self) -> bool {
        let frame = std::mem::take(&mut self.frame);
        let Some(headers) = compressed_headers(&frame) else {
            return false;
        };
        self.header_block.extend_from_slice(headers);
        if frame[FLAGS_OFFSET] & END_HEADERS == 0 {
            return true;
        }

        let header_block = std::mem::take(&mut self.header_block);
        let mut has_hash = false;
        let check_header = |name: Cow<[u8]>, value: Cow<[u8]>| {
            if *name == *b":path" && value.contains(&b'#') {
                has_hash = true;
            }
        };
        let decoded = self.decoder.decode_with_cb(&header_block, check_header);
        decoded.is_ok() && !has_hash
    }
}

/// The payload of a frame without its padding and priority. Returns `None` if it is malformed.
fn compressed_headers(frame: &[u8]) -> Option<&[u8]> {
    let mut payload = &frame[FRAME_HEADER_LEN..];
    if frame[TYPE_OFFSET] == CONTINUATION {
        return Some(payload);
    }
    let flags = frame[FLAGS_OFFSET];
    if flags & PADDED != 0 {
        let (&padding_len, rest) = payload.split_first()?;
        let unpadded_len = rest.len().checked_sub(padding_len.into())?;
        payload = &rest[..unpadded_len];
    }
    if flags & PRIORITY != 0 {
        payload = payload.get(PRIORITY_LEN..)?;
    }
    Some(payload)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const DATA: u8 = 0x0;
    const END_STREAM: u8 = 0x1;

    fn frame(frame_type: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        let len = (payload.len() as u32).to_be_bytes();
        let stream_id = 1u32.to_be_bytes();
        [&len[1..], &[frame_type, flags], &stream_id, payload].concat()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn only_a_hash_in_a_path_is_refused(
            paths in prop::collection::vec("/[ab#]{0,2}", 1..4),
            cut: prop::sample::Index,
            read_size in 1..60usize,
        ) {
            let mut encoder = loona_hpack::Encoder::new();
            let mut stream = vec![b'#'; PREFACE_LEN];
            for path in &paths {
                let block = encoder.encode([(&b":path"[..], path.as_bytes()), (b"referer", b"/#")]);
                let (first, second) = block.split_at(cut.index(block.len()));
                let padded = [&[2][..], &[0; PRIORITY_LEN], first, b"##"].concat();
                stream.extend(frame(HEADERS, PADDED | PRIORITY, &padded));
                stream.extend(frame(CONTINUATION, END_HEADERS, second));
                stream.extend(frame(DATA, 0, b"#data"));
                stream.extend(frame(DATA, END_STREAM, b""));
            }
            let mut scanner = Scanner::new();
            let is_accepted = stream.chunks(read_size).all(|piece| scanner.accepts(piece));
            prop_assert_eq!(is_accepted, !paths.concat().contains('#'));
        }
    }
}
