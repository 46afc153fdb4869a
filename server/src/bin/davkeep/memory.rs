//! Gives freed memory back to the system.
//!
//! glibc keeps it otherwise, so the process would never shrink after a burst of clients.

use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(2);

/// This never returns.
pub(crate) async fn trim_periodically() {
    loop {
        tokio::time::sleep(INTERVAL).await;
        trim();
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "no safe interface to the allocator exists")]
fn trim() {
    // SAFETY: this is the signature in malloc.h. The call takes no pointer, and any thread may
    // make it at any time.
    unsafe extern "C" {
        safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
    }
    malloc_trim(0);
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn trim() {}
