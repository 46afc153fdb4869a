//! Wakes the requests that wait for a change.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::store::{PathMap, StorePath};

#[derive(Default)]
pub(super) struct Watchers {
    by_path: Mutex<PathMap<watch::Sender<()>>>,
    count: AtomicU32,
}

/// Watches one path until it is dropped.
pub(crate) struct Watch {
    watchers: Arc<Watchers>,
    path: StorePath,
    /// It is `None` only during the drop.
    changes: Option<watch::Receiver<()>>,
}

impl Watchers {
    pub(super) fn watch(self: &Arc<Self>, path: &StorePath) -> Watch {
        self.count.fetch_add(1, Ordering::Relaxed);
        Watch {
            watchers: Arc::clone(self),
            path: path.clone(),
            changes: Some(self.by_path.lock().entry(path).subscribe()),
        }
    }

    pub(super) fn notify(&self, changed: &[StorePath]) {
        let by_path = self.by_path.lock();
        for path in changed {
            for sender in by_path.at_and_above(path).chain(by_path.at_and_below(path)) {
                sender.send_replace(());
            }
        }
    }
}

impl Watch {
    /// Returns once there has been a change since the last call.
    pub(crate) async fn changed(&mut self) {
        if let Some(changes) = &mut self.changes {
            let _ = changes.changed().await;
        }
    }

    /// How many watches the server has, this one included.
    pub(crate) fn total(&self) -> u32 {
        self.watchers.count.load(Ordering::Relaxed)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.watchers.count.fetch_sub(1, Ordering::Relaxed);
        let mut by_path = self.watchers.by_path.lock();
        self.changes = None;
        if by_path
            .get(&self.path)
            .is_some_and(watch::Sender::is_closed)
        {
            by_path.remove(&self.path);
        }
    }
}
