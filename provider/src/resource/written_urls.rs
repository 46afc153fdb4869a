//! What this run has written, under its own URL or another.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{
    Mutex as AsyncMutex, OnceCell, OwnedMutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard,
};

use crate::endpoint::ConnectedPlace;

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

/// Knows a file that this run has written, even under another URL.
///
/// A host has many names, and a symbolic link gives a directory more. If a resource moves from one
/// to another, the delete of its old object would remove the file that was just written.
#[derive(Default)]
pub(crate) struct Aliases(Mutex<HashMap<Key, Vec<Arc<WrittenFile>>>>);

/// The last name of the path, and a digest of the content.
type Key = (String, String);

struct WrittenFile {
    place: ConnectedPlace,
    stamp: OnceCell<Option<String>>,
}

impl Aliases {
    pub(super) fn add(&self, place: &ConnectedPlace, digest: &str) {
        let written = Arc::new(WrittenFile {
            place: place.clone(),
            stamp: OnceCell::new(),
        });
        let mut all = self.0.lock();
        all.entry(key(place, digest)).or_default().push(written);
    }

    /// Whether the file at `place`, which has this digest, is one that this run has written. A
    /// true copy is from an earlier run, so it has another ETag or time.
    pub(super) async fn is_written(&self, place: &ConnectedPlace, digest: &str) -> bool {
        let Some(candidates) = self.0.lock().get(&key(place, digest)).cloned() else {
            return false;
        };
        let Some(own) = stamp(place).await else {
            return false;
        };
        for other in candidates {
            let theirs = other.stamp.get_or_init(|| stamp(&other.place)).await;
            if theirs.as_ref() == Some(&own) {
                return true;
            }
        }
        false
    }
}

fn key(place: &ConnectedPlace, digest: &str) -> Key {
    let name = place.url.rsplit('/').next().unwrap_or_default();
    (name.to_owned(), digest.to_owned())
}

async fn stamp(place: &ConnectedPlace) -> Option<String> {
    let probe = place.remote.probe(&place.path).await.ok()?;
    probe.tag.or(probe.modified)
}
