//! A stand-in for a slow network.

use std::io::{self, Read, Write};
use std::thread;
use std::time::Duration;

/// Copies everything at a steady rate, and returns the number of bytes.
///
/// The pauses wait for nothing. The rate is the input of the test, so it is never made up for
/// after a delay.
pub fn copy_slowly(
    mut from: impl Read,
    mut to: impl Write,
    bytes_per_second: u64,
) -> io::Result<u64> {
    const PIECES_PER_SECOND: u32 = 10;
    let piece_size = bytes_per_second / u64::from(PIECES_PER_SECOND);
    let mut total = 0;
    loop {
        let mut piece = Vec::new();
        let size = from.by_ref().take(piece_size).read_to_end(&mut piece)? as u64;
        to.write_all(&piece)?;
        total += size;
        if size < piece_size {
            return Ok(total);
        }
        thread::sleep(Duration::from_secs(1) / PIECES_PER_SECOND);
    }
}
