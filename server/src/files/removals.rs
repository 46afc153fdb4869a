//! The files that a DELETE or a MOVE has taken away. Hosts remove their copies of these at once.
//!
//! They are kept in memory alone. Forgetting one is safe, because a host then only waits.

use std::time::Instant;

use parking_lot::Mutex;

use crate::store::{PathMap, Store, StorePath};

const MAX_REMEMBERED: usize = 200_000;

#[derive(Default)]
pub(crate) struct Removals(Mutex<Table>);

#[derive(Default)]
struct Table {
    by_path: PathMap<Removal>,
    /// How many were added since the table was last empty.
    added: usize,
}

#[derive(Clone, Default)]
struct Removal {
    path: StorePath,
    /// `None` while the change is under way.
    done_at: Option<Instant>,
}

impl Removals {
    pub(crate) fn has(&self, path: &StorePath) -> bool {
        self.0.lock().by_path.get(path).is_some()
    }

    /// Forgets those below `folder` that a listing from after `since` shows. An edit on disk has
    /// brought them back, so their next absence is not meant.
    pub(crate) fn forget_listed(
        &self,
        folder: &StorePath,
        since: Instant,
        is_listed: impl Fn(&StorePath) -> bool,
    ) {
        let mut table = self.0.lock();
        let is_back =
            |it: &&Removal| it.done_at.is_some_and(|at| at < since) && is_listed(&it.path);
        let back: Vec<Removal> = table
            .by_path
            .at_and_below(folder)
            .filter(is_back)
            .cloned()
            .collect();
        for removal in back {
            table.by_path.remove(&removal.path);
        }
    }

    /// Call it before `path` is taken away, so that no host sees the absence first. Blocks.
    pub(super) fn begin(&self, store: &Store, path: &StorePath, is_folder: bool) {
        let mut paths = vec![path.clone()];
        if is_folder && let Ok(Some(tree)) = store.tree(path, MAX_REMEMBERED, |_, _| true) {
            paths.extend(tree.members.into_iter().map(|(path, _)| path));
        }
        let mut table = self.0.lock();
        if table.added > MAX_REMEMBERED {
            *table = Table::default();
        }
        table.added += paths.len();
        for path in paths {
            *table.by_path.entry(&path) = Removal {
                path: path.clone(),
                done_at: None,
            };
        }
    }

    /// Call it after any change of `path`. What is there now is not removed. Blocks.
    pub(super) fn finish(&self, store: &Store, path: &StorePath) {
        let concerned: Vec<Removal> = self.0.lock().by_path.at_and_below(path).cloned().collect();
        let is_gone = |path: &StorePath| matches!(store.entry(path), Ok(None));
        let is_all_gone = !concerned.is_empty() && is_gone(path);
        for Removal { path, .. } in concerned {
            if is_all_gone || is_gone(&path) {
                let done_at = Some(Instant::now());
                *self.0.lock().by_path.entry(&path) = Removal {
                    path: path.clone(),
                    done_at,
                };
            } else {
                self.0.lock().by_path.remove(&path);
            }
        }
    }
}
