//! The open root folder, and the steps that reads and changes share.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use davkeep_disk::durable;
use parking_lot::Mutex;
use rustix::fs::Mode;

use super::error::PartlyDone;
use super::folder::{FOLDER_FLAGS, open_subfolder};
use super::names::TEMPORARY_PREFIX;
use super::path::StorePath;

/// Reads served files. Changing them takes a `StoreWriter`.
pub(crate) struct Store {
    pub(super) root: OwnedFd,
    pub(super) fsync: bool,
    /// Starts the name of each temporary file of this run. It has a random part, so that no other
    /// server picks the same name.
    temporary_prefix: String,
    next_temporary_number: AtomicU64,
    /// Held while a folder of sidecars is created, written or removed.
    pub(super) sidecar_lock: Mutex<()>,
}

impl Store {
    pub(super) fn open(root: &Path, fsync: bool) -> io::Result<Self> {
        let root = rustix::fs::open(root, FOLDER_FLAGS, Mode::empty())?;
        let run_id = hex::encode(rand::random::<[u8; 6]>());
        Ok(Self {
            root,
            fsync,
            temporary_prefix: format!("{TEMPORARY_PREFIX}{run_id}-"),
            next_temporary_number: AtomicU64::new(0),
            sidecar_lock: Mutex::default(),
        })
    }

    /// Does blocking work away from the threads that serve connections.
    pub(crate) async fn run<T, E>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<io::Error> + Send + 'static,
    {
        let store = Arc::clone(self);
        tokio::task::spawn_blocking(move || work(&store))
            .await
            .map_err(io::Error::from)?
    }

    /// Whether the disk under the root has no room for one more small file.
    pub(crate) fn is_full(&self) -> bool {
        durable::is_full(&self.root)
    }

    pub(super) fn open_folder(&self, path: &StorePath) -> io::Result<OwnedFd> {
        let mut names = path.names();
        let first = open_subfolder(&self.root, names.next().unwrap_or(b"."))?;
        names.try_fold(first, open_subfolder)
    }

    /// Returns the folder that holds `path`, and the name in it. This fails for the root, which
    /// is why the root itself cannot be changed.
    pub(super) fn open_parent<'a>(&self, path: &'a StorePath) -> io::Result<(OwnedFd, &'a [u8])> {
        let (parent, name) = path.split().ok_or(io::ErrorKind::PermissionDenied)?;
        Ok((self.open_folder(&parent)?, name))
    }

    pub(super) fn temporary_name(&self) -> String {
        let number = self.next_temporary_number.fetch_add(1, Ordering::Relaxed);
        format!("{}{number}", self.temporary_prefix)
    }

    /// Syncs `folder` after a change in it that clients can see. So an error is [`PartlyDone`].
    pub(super) fn sync_change(&self, folder: impl AsFd) -> io::Result<()> {
        self.sync_folder(folder).map_err(PartlyDone::wrap(
            "the change was made, but a power cut could undo it",
        ))
    }

    pub(super) fn sync_folder(&self, folder: impl AsFd) -> io::Result<()> {
        durable::if_supported(self.sync_file(folder))
    }

    pub(super) fn sync_file(&self, file: impl AsFd) -> io::Result<()> {
        if !self.fsync {
            return Ok(());
        }
        // Apple's fsync stops at the drive's cache.
        #[cfg(target_vendor = "apple")]
        rustix::fs::fcntl_fullfsync(&file)?;
        Ok(rustix::fs::fsync(file)?)
    }
}
