//! Makes "check, then change" one step, without holding up changes elsewhere.
//!
//! These locks last for one request. They have nothing to do with WebDAV's locks.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::store::StorePath;

#[derive(Default)]
pub(super) struct PathLocks {
    held: Mutex<Vec<StorePath>>,
    released: Notify,
}

/// The sole right to change some paths and everything below them, until it is dropped.
pub(super) struct PathGuard {
    locks: Arc<PathLocks>,
    paths: Vec<StorePath>,
}

impl PathLocks {
    /// Takes all of `paths` at once, so that two requests cannot deadlock.
    pub(super) async fn lock(self: &Arc<Self>, paths: Vec<StorePath>) -> PathGuard {
        loop {
            let released = self.released.notified();
            if self.try_lock(&paths) {
                let locks = Arc::clone(self);
                return PathGuard { locks, paths };
            }
            released.await;
        }
    }

    fn try_lock(&self, paths: &[StorePath]) -> bool {
        let mut held = self.held.lock();
        let is_taken = |path: &StorePath| held.iter().any(|other| path.overlaps(other));
        if paths.iter().any(is_taken) {
            return false;
        }
        held.extend_from_slice(paths);
        true
    }
}

impl PathGuard {
    pub(super) fn paths(&self) -> &[StorePath] {
        &self.paths
    }
}

impl Drop for PathGuard {
    fn drop(&mut self) {
        self.locks
            .held
            .lock()
            .retain(|held| !self.paths.contains(held));
        self.locks.released.notify_waiters();
    }
}
