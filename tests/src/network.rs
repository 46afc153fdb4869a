//! Loopback for tests: free ports, and a stand-in for a slow network.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

/// Returns an unused loopback port.
///
/// It lies below the range from which the kernel picks, so no other test's connection takes it
/// before the program has started.
pub fn free_port() -> u16 {
    static PORTS_TRIED: AtomicU32 = AtomicU32::new(0);
    // Each test process starts somewhere else in the range.
    let start = std::process::id().wrapping_mul(499);
    loop {
        let offset = start.wrapping_add(PORTS_TRIED.fetch_add(1, Ordering::Relaxed));
        let port = (12_000 + offset % 10_000) as u16;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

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
