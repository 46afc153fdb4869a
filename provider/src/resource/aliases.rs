//! Knows a file that this run has written, even under another URL.
//!
//! A host has many names, and a symbolic link gives a directory more. If a resource moves from one
//! to another, the delete of its old object would remove the file that was just written.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::endpoint::ConnectedPlace;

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
