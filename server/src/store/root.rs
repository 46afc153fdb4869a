//! The open root folder: looking paths up, listing folders and reading files.
//!
//! What the kernel has cached is read on the calling thread, because a switch between threads costs
//! more than a small request. The rest is read on the blocking pool, so that a slow disk stalls no
//! other request.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;
use std::{io, thread};

use davkeep_disk::durable;
use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, Mode};
use rustix::io::Errno;

use super::entry::{Entry, stable_entry};
use super::error::{PartlyDone, if_found};
use super::folder::{
    FOLDER_FLAGS, Member, TEMPORARY_PREFIX, is_reserved, list_members, open_member, open_subfolder,
    served_entry,
};
use super::open_file::{OpenFile, entry_of, open_cached};
use super::path::StorePath;
use super::small_files;
use super::walk::{Step, Walk};

/// Fewer members than this are not worth a thread.
const MIN_MEMBERS_PER_THREAD: usize = 1024;
const MAX_THREADS: usize = 4;

/// Reads served files. Changing them takes a `StoreWriter`.
pub(crate) struct Store {
    /// Each operation opens it anew. So the folder that has this name now is the one that is served.
    root: PathBuf,
    /// The device and inode of the state folder, and of each folder above it.
    above_state: OnceLock<Vec<(u64, u64)>>,
    pub(super) fsync: bool,
    /// Starts the name of each temporary file of this run. It has a random part, so that no other
    /// server picks the same name.
    temporary_prefix: String,
    next_temporary_number: AtomicU64,
    /// Held while a folder of sidecars is created, written or removed.
    pub(super) sidecar_lock: Mutex<()>,
}

#[derive(Default)]
pub(crate) struct Tree {
    /// Those of one folder stand together.
    pub(crate) members: Listing,
    /// The folders among them that the server may not list, such as `lost+found`.
    pub(crate) closed: BTreeSet<StorePath>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum RootUnavailable {
    #[error("the server's root folder is missing")]
    Missing,
    #[error("the server's root folder was replaced during the change; try again")]
    Replaced,
    #[error("the server's root now leads to a folder that holds its keys")]
    HoldsState,
}

impl Store {
    pub(super) fn open(root: &Path, fsync: bool) -> io::Result<Self> {
        rustix::fs::open(root, FOLDER_FLAGS, Mode::empty())?;
        let run_id = hex::encode(rand::random::<[u8; 6]>());
        Ok(Self {
            root: std::path::absolute(root)?,
            above_state: OnceLock::new(),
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

    /// From now on, no folder that holds `state` is served, even if it takes the root's place.
    pub(crate) fn keep_out(&self, state: &Path) {
        let folders = state
            .ancestors()
            .filter_map(|folder| folder.metadata().ok());
        self.above_state
            .get_or_init(|| folders.map(|it| (it.dev(), it.ino())).collect());
    }

    /// A test may have removed the root itself.
    pub(crate) fn create_root(&self) -> io::Result<()> {
        std::fs::create_dir_all(&self.root)
    }

    /// Whether the disk under the root has no room for one more small file.
    pub(crate) fn is_full(&self) -> bool {
        self.open_root().is_ok_and(durable::is_full)
    }

    /// It changes when another folder takes the root's place.
    pub(crate) fn root_inode(&self) -> io::Result<(u64, u64)> {
        let root = File::from(self.open_root()?).metadata()?;
        Ok((root.dev(), root.ino()))
    }

    /// A missing root must not look like a missing file, or hosts would remove their copies.
    pub(super) fn open_root(&self) -> io::Result<OwnedFd> {
        let root = match rustix::fs::open(&self.root, FOLDER_FLAGS, Mode::empty()) {
            Err(Errno::NOENT | Errno::NOTDIR) => {
                return Err(io::Error::other(RootUnavailable::Missing));
            }
            opened => File::from(opened?),
        };
        let found = root.metadata()?;
        if self
            .above_state
            .get()
            .is_some_and(|all| all.contains(&(found.dev(), found.ino())))
        {
            return Err(io::Error::other(RootUnavailable::HoldsState));
        }
        Ok(root.into())
    }

    pub(super) fn open_folder(&self, path: &StorePath) -> io::Result<OwnedFd> {
        path.names().try_fold(self.open_root()?, open_subfolder)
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

    /// Returns `None` unless a file or folder is at `path`.
    pub(crate) fn entry(&self, path: &StorePath) -> io::Result<Option<Entry>> {
        let Some((parent, name)) = path.split() else {
            return Ok(Entry::from_stat(&rustix::fs::fstat(self.open_root()?)?));
        };
        let Some(folder) = if_found(self.open_folder(&parent))? else {
            return Ok(None);
        };
        stable_entry(|| served_entry(&folder, name))
    }

    /// The members of a folder, in no order.
    pub(crate) fn list(&self, path: &StorePath) -> io::Result<Listing> {
        let folder = self.open_folder(path)?;
        let members = list_members(&folder)?;
        if members.len() < 2 * MIN_MEMBERS_PER_THREAD {
            stat_members(&folder, path, &members)
        } else {
            stat_members_in_parallel(&folder, path, &members)
        }
    }

    /// All that is below a folder and passes `filter`. `None` if that is more than `limit`.
    pub(crate) fn tree(
        &self,
        top: &StorePath,
        limit: usize,
        filter: impl Fn(&StorePath, &Entry) -> bool,
    ) -> io::Result<Option<Tree>> {
        let mut tree = Tree::default();
        let mut folders = vec![top.clone()];
        while let Some(folder) = folders.pop() {
            let mut members = match self.list(&folder) {
                Ok(members) => members,
                Err(error) if folder == *top => return Err(error),
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    tree.closed.insert(folder);
                    continue;
                }
                Err(error) => return Err(error),
            };
            members.retain(|(path, entry)| filter(path, entry));
            if tree.members.len() + members.len() > limit {
                return Ok(None);
            }
            let subfolders = members.iter().filter(|(_, entry)| entry.is_folder);
            folders.extend(subfolders.map(|(path, _)| path.clone()));
            tree.members.append(&mut members);
        }
        Ok(Some(tree))
    }

    /// The last time that any folder above `path` changed, apart from the root.
    ///
    /// A folder that was moved brings old files along. So a file's own date does not tell since
    /// when it has been at `path`.
    pub(crate) fn last_change_above(&self, path: &StorePath) -> io::Result<SystemTime> {
        let mut folder = self.open_root()?;
        let mut last_change = SystemTime::UNIX_EPOCH;
        for name in path.parent().unwrap_or_default().names() {
            if let Some(entry) = served_entry(&folder, name)? {
                last_change = last_change.max(entry.changed);
            }
            folder = open_subfolder(&folder, name)?;
        }
        Ok(last_change)
    }

    /// How many bytes longer than `folder` the longest path below it is.
    pub(crate) fn longest_below(&self, folder: &StorePath) -> io::Result<usize> {
        let mut walk = Walk::inside(self.open_folder(folder)?)?;
        let mut folder_len = 0;
        let mut longest = 0;
        while let Some(step) = walk.next()? {
            let member = match step {
                Step::Member(member) => member,
                Step::LeftFolder(name) => {
                    folder_len -= 1 + name.len();
                    continue;
                }
            };
            if is_reserved(&member.name) {
                continue;
            }
            let member_len = folder_len + 1 + member.name.len();
            longest = longest.max(member_len);
            match walk.enter(&member) {
                Ok(true) => folder_len = member_len,
                Ok(false) => {}
                // No client can reach into a folder that the server may not read.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                Err(error) => return Err(error),
            }
        }
        Ok(longest)
    }

    /// Opens a file or folder. This does not block.
    pub(crate) async fn read(self: &Arc<Self>, path: &StorePath) -> io::Result<Option<OpenFile>> {
        if let Some(file) = open_cached(&self.root.join(OsStr::from_bytes(path.as_bytes())))? {
            return Ok(Some(file));
        }
        let path = path.clone();
        self.run(move |store| {
            let Some(file) = if_found(store.open_file(&path))? else {
                return Ok(None);
            };
            let entry = stable_entry(|| entry_of(&file))?;
            Ok(entry.map(|entry| OpenFile::new(file, entry)))
        })
        .await
    }

    /// Like [`read`](Self::read), but a small file may come from memory.
    pub(crate) async fn read_to_send(
        self: &Arc<Self>,
        path: &StorePath,
    ) -> io::Result<Option<OpenFile>> {
        let full = self.root.join(OsStr::from_bytes(path.as_bytes()));
        let depth = path.names().count();
        if let Some(file) = small_files::get(&full, depth) {
            return Ok(Some(file));
        }
        match open_cached(&full)? {
            Some(file) => small_files::keep(full, depth, file).await.map(Some),
            None => self.read(path).await,
        }
    }

    pub(crate) fn open_file(&self, path: &StorePath) -> io::Result<File> {
        if path.is_root() {
            return self.open_folder(path).map(File::from);
        }
        let (folder, name) = self.open_parent(path)?;
        open_member(&folder, name)
    }

    /// A file's inode, and how many names it has.
    #[allow(
        clippy::unnecessary_cast,
        reason = "the fields' types differ between systems"
    )]
    pub(crate) fn inode_and_links(&self, path: &StorePath) -> io::Result<(u64, u64)> {
        let (folder, name) = self.open_parent(path)?;
        let stat = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        Ok((stat.st_ino as u64, stat.st_nlink as u64))
    }

    /// Gives a file a second name, outside the root.
    pub(crate) fn hard_link(&self, path: &StorePath, target: &Path) -> io::Result<()> {
        let (folder, name) = self.open_parent(path)?;
        Ok(rustix::fs::linkat(
            folder,
            name,
            CWD,
            target,
            AtFlags::empty(),
        )?)
    }

    /// Waits for a file or folder outside the root, if this store waits for the disk at all.
    pub(crate) fn sync_path(&self, path: &Path) -> io::Result<()> {
        if !self.fsync {
            return Ok(());
        }
        self.sync_folder(File::open(path)?)
    }
}

type Listing = Vec<(StorePath, Entry)>;

/// Most of the time of a listing goes into one `stat` for each member. So the members of a large
/// folder are split among threads.
fn stat_members_in_parallel(
    folder: &OwnedFd,
    path: &StorePath,
    members: &[Member],
) -> io::Result<Listing> {
    let thread_count = thread::available_parallelism()
        .map_or(1, NonZeroUsize::get)
        .min(MAX_THREADS);
    let chunk_len = members
        .len()
        .div_ceil(thread_count)
        .max(MIN_MEMBERS_PER_THREAD);
    let (first_chunk, rest) = members.split_at(chunk_len);
    thread::scope(|scope| {
        let mut workers = Vec::new();
        for chunk in rest.chunks(chunk_len) {
            // Threads that shared a descriptor would contend for its reference count.
            let folder = open_subfolder(folder, b".")?;
            let work = move || stat_members(&folder, path, chunk);
            workers.push(thread::Builder::new().spawn_scoped(scope, work)?);
        }
        let mut listing = stat_members(folder, path, first_chunk)?;
        for worker in workers {
            match worker.join() {
                Ok(part) => listing.extend(part?),
                Err(panic) => std::panic::resume_unwind(panic),
            }
        }
        Ok(listing)
    })
}

/// Leaves out the store's own files, and whatever else is not served.
fn stat_members(folder: &OwnedFd, path: &StorePath, members: &[Member]) -> io::Result<Listing> {
    let mut listing = Vec::with_capacity(members.len());
    for member in members {
        if let Ok(member_path) = path.join(&member.name)
            && let Some(entry) = stable_entry(|| served_entry(folder, &member.name))?
        {
            listing.push((member_path, entry));
        }
    }
    Ok(listing)
}
