//! Waiting for a condition. Tests never wait for a fixed time.

use std::thread;
use std::time::{Duration, Instant};

/// The deadline only ends a test that has already failed, so it is generous.
const DEADLINE: Duration = Duration::from_secs(60);

/// Waits for something that another process or thread brings about.
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    poll_every(Duration::from_millis(10), what, condition);
}

/// Like [`eventually`], for a caller that measures how long the wait took.
#[track_caller]
pub fn poll_every(interval: Duration, what: &str, condition: impl FnMut() -> bool) {
    poll(interval, DEADLINE, what, condition);
}

/// Like [`eventually`], for something that may rightly take longer than its deadline.
#[track_caller]
pub fn wait_up_to(limit: Duration, what: &str, condition: impl FnMut() -> bool) {
    poll(Duration::from_millis(100), limit, what, condition);
}

#[track_caller]
fn poll(interval: Duration, limit: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + limit;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(interval);
    }
}
