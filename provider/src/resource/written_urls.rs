use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{
    Mutex as AsyncMutex, OwnedMutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard,
};

use super::aliases::Aliases;

/// The URLs that this process has written, so that it never deletes them.
///
/// Terraform may send the old object's delete after the new one's create, or at the same moment.
/// That happens under `create_before_destroy`, and when one resource takes over another's path.
#[derive(Default)]
pub(crate) struct WrittenUrls {
    written: Mutex<HashMap<String, Arc<AsyncMutex<bool>>>>,
    /// WebDAV removes a directory with all that is in it. So nothing may be written between the
    /// check that a directory is empty and its removal.
    all_urls: RwLock<()>,
    pub(super) aliases: Aliases,
    /// The files whose write is planned, and not yet done.
    pub(super) due: Mutex<HashSet<String>>,
}

/// Keeps all other work away from one URL, until it is dropped.
pub(super) struct UrlGuard<T> {
    written: OwnedMutexGuard<bool>,
    _all_urls: T,
}

impl WrittenUrls {
    pub(super) async fn lock(&self, url: &str) -> UrlGuard<RwLockReadGuard<'_, ()>> {
        UrlGuard {
            _all_urls: self.all_urls.read().await,
            written: self.entry(url).lock_owned().await,
        }
    }

    /// Like [`lock`](Self::lock), but it also holds back the work on every other URL.
    pub(super) async fn lock_exclusive(&self, url: &str) -> UrlGuard<RwLockWriteGuard<'_, ()>> {
        UrlGuard {
            _all_urls: self.all_urls.write().await,
            written: self.entry(url).lock_owned().await,
        }
    }

    fn entry(&self, url: &str) -> Arc<AsyncMutex<bool>> {
        Arc::clone(self.written.lock().entry(url.to_owned()).or_default())
    }
}

impl<T> UrlGuard<T> {
    pub(super) fn was_written(&self) -> bool {
        *self.written
    }

    pub(super) fn mark_written(&mut self) {
        *self.written = true;
    }
}
