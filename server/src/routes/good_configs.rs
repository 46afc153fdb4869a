//! The Ignition configs that have passed the check, so that a stranger's fetches cost little.

use std::collections::HashSet;

use parking_lot::Mutex;

use crate::store::OpenFile;

const MOST: usize = 10_000;

/// Their ETags. Any change to a file gives it another.
#[derive(Default)]
pub(crate) struct GoodConfigs(Mutex<HashSet<String>>);

impl GoodConfigs {
    pub(super) fn contains(&self, file: &OpenFile) -> bool {
        self.0.lock().contains(&file.entry.etag())
    }

    pub(super) fn insert(&self, file: &OpenFile) {
        let mut etags = self.0.lock();
        if etags.len() == MOST {
            etags.clear();
        }
        etags.insert(file.entry.etag());
    }
}
