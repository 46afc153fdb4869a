//! Ports for programs that cannot pick their own.

use std::net::TcpListener;
use std::sync::atomic::{AtomicU32, Ordering};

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
