//! The served files, and the one way to change them.
//!
//! These locks last for one request. They have nothing to do with WebDAV's locks.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::change::{Change, Found, Outcome, check_fit};
use super::content::{Content, KeptUploads};
use super::operation::Operation;
use super::removals::Removals;
use super::request::{FileError, FileRequest};
use super::trees::Trees;
use crate::history::History;
use crate::locks::{Lock, Locks};
use crate::store::{Entry, PathMap, RootUnavailable, Store, StorePath, StoreWriter};

/// The served files. It owns the only [`StoreWriter`], so nothing else can change them.
///
/// Calls that are not `async` block.
pub(crate) struct Files {
    store: StoreWriter,
    locks: Locks,
    history: History,
    path_locks: Arc<PathLocks>,
    watchers: Arc<Watchers>,
    pub(crate) trees: Trees,
    pub(crate) removals: Removals,
    kept_uploads: Option<KeptUploads>,
}

impl Files {
    pub(crate) fn new(
        store: StoreWriter,
        locks: Locks,
        history: History,
        kept_uploads: Option<KeptUploads>,
    ) -> Self {
        Self {
            store,
            locks,
            history,
            path_locks: Arc::default(),
            watchers: Arc::default(),
            trees: Trees::default(),
            removals: Removals::default(),
            kept_uploads,
        }
    }

    /// Every change to a served file goes through here.
    pub(crate) async fn change(
        self: &Arc<Self>,
        request: Arc<FileRequest>,
        change: Change,
    ) -> Result<Outcome, FileError> {
        change.authorize(&request.rights, &request.path)?;
        let guard = self.path_locks.lock(change.paths(&request.path)).await;
        let files = Arc::clone(self);
        // The blocking task owns the guard. So a client that hangs up cannot stop the change
        // half-way, and cannot free its paths early.
        let task = tokio::task::spawn_blocking(move || {
            let root = files.store.root_inode()?;
            let found = files.check(&request, &change)?;
            request.audit.begin()?;
            let operation = Operation {
                history: &files.history,
                store: &files.store,
                locks: &files.locks,
                kept_uploads: files.kept_uploads.as_ref(),
                request: &request,
                found,
            };
            if matches!(change, Change::Delete(_) | Change::Move(_)) {
                files
                    .removals
                    .begin(&files.store, &request.path, found.is_folder());
            }
            if let (Some(to), Some(old)) = (change.destination(), found.at_destination) {
                files.removals.begin(&files.store, &to.path, old.is_folder);
            }
            let outcome = operation.perform(change);
            // A change that failed may have been made in part.
            files.announce(guard.paths());
            if files.store.root_inode()? != root {
                return Err(io::Error::other(RootUnavailable::Replaced).into());
            }
            outcome
        });
        task.await.map_err(io::Error::from)?
    }

    /// The reset of test mode, whose root is a temporary one: no files, properties, locks or versions.
    pub(crate) async fn clear(self: &Arc<Self>) -> io::Result<()> {
        let guard = self.path_locks.lock(vec![StorePath::default()]).await;
        let files = Arc::clone(self);
        let task = tokio::task::spawn_blocking(move || {
            let outcome = files.store.clear();
            files.locks.release_all();
            files.announce(guard.paths());
            outcome.and(files.history.clear())
        });
        task.await?
    }

    fn announce(&self, paths: &[StorePath]) {
        self.trees.note_change(paths);
        paths
            .iter()
            .for_each(|path| self.removals.finish(&self.store, path));
        self.watchers.notify(paths);
    }

    /// Whether a change fits what is there, meets its preconditions, and respects the locks.
    /// It changes nothing, so a route can also ask in advance.
    pub(crate) fn check(&self, request: &FileRequest, change: &Change) -> Result<Found, FileError> {
        let at_path = self.store.entry(&request.path)?;
        let at_destination = match change.destination() {
            Some(destination) if at_path.is_some() => self.store.entry(&destination.path)?,
            _ => None,
        };
        let found = Found {
            at_path,
            at_destination,
        };
        check_fit(request, change, &found)?;
        self.check_preconditions(request, found.at_path.as_ref())?;

        let caller = &request.rights.caller;
        let tokens = request.preconditions.lock_tokens();
        for (path, scope) in change.affected(&request.path, &found) {
            self.locks.check(path, scope, caller, &tokens)?;
        }
        Ok(found)
    }

    /// `entry` is what is at the request's path.
    pub(crate) fn check_preconditions(
        &self,
        request: &FileRequest,
        entry: Option<&Entry>,
    ) -> Result<(), FileError> {
        // A condition on a folder that the caller may not read would tell when it changed.
        let entry = entry.filter(|_| request.rights.may_read(&request.path));
        let version = &request.preconditions.version;
        version
            .check(entry)
            .map_err(FileError::PreconditionFailed)?;
        self.check_condition_lists(request)
    }

    /// Checks WebDAV's `If` header alone.
    pub(crate) fn check_condition_lists(&self, request: &FileRequest) -> Result<(), FileError> {
        let preconditions = &request.preconditions;
        preconditions.check_lists(&request.rights, &self.store, &self.locks)
    }

    /// Adds to the temporary file of a write. No served file changes until [`Self::change`].
    pub(crate) fn append(
        &self,
        request: &FileRequest,
        content: &mut Content,
        bytes: &[u8],
    ) -> Result<(), FileError> {
        content.append(&self.store, &request.path, bytes)
    }

    /// Tells of each change at, above or below `path`.
    pub(crate) fn watch(&self, path: &StorePath) -> Watch {
        self.watchers.watch(path)
    }

    /// For reading.
    pub(crate) fn store(&self) -> &Arc<Store> {
        self.store.reader()
    }

    pub(crate) fn history(&self) -> &History {
        &self.history
    }

    pub(crate) fn locks_covering(&self, path: &StorePath) -> Vec<Arc<Lock>> {
        self.locks.covering(path)
    }

    /// For a start. A crash may have come between a change and the release of its locks.
    pub(crate) fn release_orphaned_locks(&self) {
        self.locks
            .release_missing(&self.store, &StorePath::default());
    }
}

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

#[derive(Default)]
pub(crate) struct Watchers {
    by_path: Mutex<PathMap<watch::Sender<()>>>,
}

/// Watches one path until it is dropped.
pub(crate) struct Watch {
    watchers: Arc<Watchers>,
    path: StorePath,
    /// It is `None` only during the drop.
    changes: Option<watch::Receiver<()>>,
}

impl Watchers {
    pub(crate) fn watch(self: &Arc<Self>, path: &StorePath) -> Watch {
        Watch {
            watchers: Arc::clone(self),
            path: path.clone(),
            changes: Some(self.by_path.lock().entry(path).subscribe()),
        }
    }

    pub(crate) fn notify(&self, changed: &[StorePath]) {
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
}

impl Drop for Watch {
    fn drop(&mut self) {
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
