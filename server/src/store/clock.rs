//! The modification times that the store gives to new files.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Returns the current time, but never the same one twice.
///
/// Inodes are reused, and the kernel's own timestamps are coarse. So without this, two versions of
/// a file could get the same ETag.
pub(super) fn unique_time() -> SystemTime {
    static LAST_NANOS: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_nanos() as u64;
    let next_after = |last: u64| now.max(last + 1);
    let last = LAST_NANOS.update(Ordering::Relaxed, Ordering::Relaxed, next_after);
    UNIX_EPOCH + Duration::from_nanos(next_after(last))
}
