//! Waiting for a file that another process has locked.

use std::fmt::Display;
use std::fs::{File, TryLockError};
use std::io;
use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(10);
/// After this many tries, the log says what the process is waiting for.
const QUIET_ATTEMPTS: u32 = 1000;

/// Takes the exclusive lock. It polls, so that dropping the future ends the wait.
pub async fn wait(file: &File, holder: impl Display) -> io::Result<()> {
    let mut attempts: u32 = 0;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) => attempts = attempts.saturating_add(1),
        }
        if attempts == QUIET_ATTEMPTS {
            tracing::warn!("waiting for {holder}");
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
