//! Gives freed memory back to the system. glibc keeps it otherwise, so one burst of clients would hold it for good.

use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(2);

/// Runs for ever.
pub(crate) async fn give_back() {
    loop {
        tokio::time::sleep(INTERVAL).await;
        trim();
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "no safe interface to the allocator exists")]
fn trim() {
    // SAFETY: this is the signature in malloc.h. The call takes no pointer, and any thread may make it at any time.
    unsafe extern "C" {
        safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
    }
    malloc_trim(0);
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn trim() {}
