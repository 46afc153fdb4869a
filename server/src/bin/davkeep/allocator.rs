//! The static program's allocator. musl's own returns pages so eagerly that it halves the speed.

use std::thread;
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// mimalloc returns pages only while it is busy, so an idle server would stay at its peak.
pub(crate) fn keep_returning_memory() {
    thread::spawn(|| {
        loop {
            thread::sleep(Duration::from_secs(5));
            mimalloc::collect(true);
        }
    });
}
