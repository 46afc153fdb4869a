use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::{
    Mutex as AsyncMutex, OwnedMutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard,
};

/// What this process has written, so that it never deletes it.
///
/// Under `create_before_destroy`, and when one resource takes over another's path, Terraform sends the
/// old object's delete after the new one's create, or at the same moment.
#[derive(Default)]
pub(crate) struct Ledger {
    written: Mutex<HashMap<String, Arc<AsyncMutex<bool>>>>,
    /// WebDAV removes a directory with all that is in it, so no write may slip in behind the look inside.
    tree: RwLock<()>,
}

/// The sole right to work on one URL, until it is dropped.
pub(super) struct Turn<T> {
    written: OwnedMutexGuard<bool>,
    _tree: T,
}

impl Ledger {
    pub(super) async fn turn(&self, url: &str) -> Turn<RwLockReadGuard<'_, ()>> {
        Turn {
            _tree: self.tree.read().await,
            written: self.entry(url).lock_owned().await,
        }
    }

    /// A turn during which nothing else is written anywhere.
    pub(super) async fn turn_alone(&self, url: &str) -> Turn<RwLockWriteGuard<'_, ()>> {
        Turn {
            _tree: self.tree.write().await,
            written: self.entry(url).lock_owned().await,
        }
    }

    fn entry(&self, url: &str) -> Arc<AsyncMutex<bool>> {
        Arc::clone(
            self.written
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .entry(url.to_owned())
                .or_default(),
        )
    }
}

impl<T> Turn<T> {
    pub(super) fn was_written(&self) -> bool {
        *self.written
    }

    pub(super) fn mark_written(&mut self) {
        *self.written = true;
    }
}
