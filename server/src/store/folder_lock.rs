//! Keeps a sweep away from unfinished work.
//!
//! Several servers may share a root. Each holds a shared `flock` on a folder while it has
//! unfinished work there. The system drops that lock when the process dies. So the temporary files
//! in an unlocked folder belong to no running server.

use std::os::fd::AsFd;
use std::time::Duration;

use rustix::fs::FlockOperation;
use rustix::io::Errno;

const ATTEMPTS: u32 = 20;
const RETRY_DELAY: Duration = Duration::from_millis(2);

/// Keeps sweeps out of `folder` until this descriptor is closed.
///
/// A sweep holds its lock only for an instant. Another program may hold one for long, and then
/// this gives up. That is safe, because the other program's lock keeps sweeps out too.
pub(super) fn lock_for_change(folder: impl AsFd) {
    for _ in 0..ATTEMPTS {
        if try_lock(&folder, FlockOperation::NonBlockingLockShared) {
            return;
        }
        std::thread::sleep(RETRY_DELAY);
    }
}

/// Returns false if someone is working in `folder`. The lock lasts until this descriptor is closed.
pub(super) fn try_lock_for_sweep(folder: impl AsFd) -> bool {
    try_lock(folder, FlockOperation::NonBlockingLockExclusive)
}

/// Only a conflicting lock counts as failure, because some file systems have no locks.
fn try_lock(folder: impl AsFd, operation: FlockOperation) -> bool {
    rustix::fs::flock(folder, operation) != Err(Errno::WOULDBLOCK)
}
