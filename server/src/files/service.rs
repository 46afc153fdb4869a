use std::io;
use std::sync::Arc;

use super::change::{Change, Found, Outcome};
use super::checks::check_fit;
use super::content::Content;
use super::error::FileError;
use super::kept_uploads::KeptUploads;
use super::operation::Operation;
use super::path_locks::PathLocks;
use super::request::FileRequest;
use super::watchers::{Watch, Watchers};
use crate::history::History;
use crate::locks::{Lock, Locks};
use crate::store::{Entry, Store, StorePath, StoreWriter};

/// The served files. It owns the only [`StoreWriter`], so nothing else can change them.
///
/// Calls that are not `async` block.
pub(crate) struct Files {
    store: StoreWriter,
    locks: Locks,
    history: History,
    path_locks: Arc<PathLocks>,
    watchers: Arc<Watchers>,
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
            let found = files.check(&request, &change)?;
            request.trail.begin()?;
            let operation = Operation {
                history: &files.history,
                store: &files.store,
                locks: &files.locks,
                kept_uploads: files.kept_uploads.as_ref(),
                request: &request,
                found,
            };
            let outcome = operation.perform(change);
            // A change that failed may have been made in part.
            files.watchers.notify(guard.paths());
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
            files.watchers.notify(guard.paths());
            outcome.and(files.history.purge(&StorePath::default()).map(drop))
        });
        task.await?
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
