//! The locks in memory. No lookup takes longer because of locks elsewhere.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::SystemTime;

use super::lock::Lock;
use crate::access::Caller;
use crate::store::{PathMap, StorePath};

#[derive(Default)]
pub(super) struct LockTable {
    by_path: PathMap<Vec<Arc<Lock>>>,
    by_expiry: BTreeMap<(SystemTime, String), Arc<Lock>>,
    per_holder: HashMap<Caller, usize>,
}

impl LockTable {
    /// Replaces a lock with the same token.
    pub(super) fn insert(&mut self, lock: Arc<Lock>) {
        self.remove(&lock);
        *self.per_holder.entry(lock.holder.clone()).or_default() += 1;
        self.by_expiry
            .insert((lock.expires, lock.token.clone()), Arc::clone(&lock));
        self.by_path.entry(&lock.path).push(lock);
    }

    pub(super) fn remove(&mut self, lock: &Lock) {
        let at_path = self.by_path.entry(&lock.path);
        if let Some(index) = at_path.iter().position(|held| held.token == lock.token) {
            let held = at_path.remove(index);
            self.by_expiry.remove(&(held.expires, held.token.clone()));
            self.per_holder
                .entry(held.holder.clone())
                .and_modify(|count| *count -= 1);
        }
        if at_path.is_empty() {
            self.by_path.remove(&lock.path);
        }
    }

    /// The live locks that protect `path`: its own, and the deep ones above it.
    pub(super) fn covering(&self, path: &StorePath) -> impl Iterator<Item = &Arc<Lock>> {
        self.by_path
            .at_and_above(path)
            .flatten()
            .filter(|lock| lock.covers(path) && lock.is_live())
    }

    /// The live locks on `path` and on all below it.
    pub(super) fn inside(&self, path: &StorePath) -> impl Iterator<Item = &Arc<Lock>> {
        self.by_path
            .at_and_below(path)
            .flatten()
            .filter(|lock| lock.is_live())
    }

    pub(super) fn expired(&self) -> impl Iterator<Item = &Arc<Lock>> {
        self.by_expiry.values().take_while(|lock| !lock.is_live())
    }

    pub(super) fn held_by(&self, holder: &Caller) -> usize {
        self.per_holder.get(holder).copied().unwrap_or_default()
    }
}
