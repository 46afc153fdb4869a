//! The served folder: confined, atomic and durable.
//!
//! Every path is walked from the root's descriptor, one name at a time, and no symbolic link is followed.
//! All calls here block, unless they say otherwise; run them through [`Store::run`].

mod claims;
mod copy;
mod entry;
mod list;
mod path;
mod path_map;
mod permissions;
mod properties;
mod read;
mod recovery;
mod remove;
mod transfer;

mod upload;
mod walk;

pub(crate) use entry::Entry;
pub(crate) use path::{PathError, StorePath};
pub(crate) use path_map::PathMap;
pub(crate) use properties::{Property, Sidecars};
pub(crate) use read::OpenFile;
pub(crate) use upload::Upload;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use davkeep_disk::durable;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

const TEMPORARY: &str = ".davkeep-tmp-";
/// A temporary folder that holds what a copy or move is replacing, under its own name.
const ASIDE: &str = ".davkeep-aside-";
const FOLDER: OFlags = OFlags::RDONLY
    .union(OFlags::DIRECTORY)
    .union(OFlags::CLOEXEC);

pub(crate) struct Store {
    root: OwnedFd,
    fsync: bool,
    /// Starts the name of each temporary file of this run, so that no other server picks the same.
    temporary_prefix: String,
    temporaries: AtomicU64,
    pub(crate) claims: claims::Claims,
    /// Held while a folder of properties is created, written or removed.
    properties: Mutex<()>,
}

/// The error of a change that was made, or made in part. After any other error, nothing has changed.
#[derive(Debug, thiserror::Error)]
#[error("{what}: {cause}")]
pub(crate) struct PartlyDone {
    /// In words for the client.
    pub(crate) what: &'static str,
    cause: io::Error,
}

/// A name in an open folder.
#[derive(Clone, Copy)]
struct Place<'a> {
    folder: &'a OwnedFd,
    name: &'a [u8],
}

impl Store {
    pub(crate) fn open(root: &Path, fsync: bool) -> io::Result<Self> {
        Ok(Self {
            root: rustix::fs::open(root, FOLDER, Mode::empty())?,
            fsync,
            temporary_prefix: format!("{TEMPORARY}{}-", hex::encode(rand::random::<[u8; 6]>())),
            temporaries: AtomicU64::new(0),
            claims: claims::Claims::default(),
            properties: Mutex::default(),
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

    /// What is at `path`, if it is something that we serve.
    pub(crate) fn entry(&self, path: &StorePath) -> io::Result<Option<Entry>> {
        let Some((folder, name)) = path.split() else {
            return Ok(Entry::of(&rustix::fs::fstat(&self.root)?));
        };
        let Some(folder) = present(self.folder(&folder))? else {
            return Ok(None);
        };
        settled(|| served(&folder, name))
    }

    /// Since when `path` has led to the same folder, at the latest. A folder that was moved brings old files along.
    pub(crate) fn last_change_above(&self, path: &StorePath) -> io::Result<SystemTime> {
        let mut folder = subfolder(&self.root, b".")?;
        let mut last = SystemTime::UNIX_EPOCH;
        for name in path.parent().unwrap_or_default().names() {
            last = served(&folder, name)?.map_or(last, |entry| entry.changed.max(last));
            folder = subfolder(&folder, name)?;
        }
        Ok(last)
    }

    /// Whether the disk under the root has no room for one more small file.
    pub(crate) fn is_full(&self) -> bool {
        durable::is_full(&self.root)
    }

    fn folder(&self, path: &StorePath) -> io::Result<OwnedFd> {
        let mut names = path.names();
        let first = subfolder(&self.root, names.next().unwrap_or(b"."))?;
        names.try_fold(first, subfolder)
    }

    /// The folder that holds `path`, and the name in it. The root itself cannot be changed.
    fn parent<'a>(&self, path: &'a StorePath) -> io::Result<(OwnedFd, &'a [u8])> {
        let (folder, name) = path.split().ok_or(io::ErrorKind::PermissionDenied)?;
        Ok((self.folder(&folder)?, name))
    }

    fn temporary_name(&self) -> String {
        format!(
            "{}{}",
            self.temporary_prefix,
            self.temporaries.fetch_add(1, Ordering::Relaxed)
        )
    }

    /// Waits for the disk, once the change has been made in `folder`.
    fn sync_change(&self, folder: impl AsFd) -> io::Result<()> {
        self.sync_folder(folder).map_err(PartlyDone::because(
            "the change was made, but a power cut could undo it",
        ))
    }

    fn sync_folder(&self, folder: impl AsFd) -> io::Result<()> {
        durable::if_supported(self.sync_file(folder))
    }

    fn sync_file(&self, file: impl AsFd) -> io::Result<()> {
        if !self.fsync {
            return Ok(());
        }
        // Apple's fsync stops at the drive's cache.
        #[cfg(target_vendor = "apple")]
        rustix::fs::fcntl_fullfsync(&file)?;
        Ok(rustix::fs::fsync(file)?)
    }
}

impl PartlyDone {
    /// For `map_err`.
    fn because(what: &'static str) -> impl FnOnce(io::Error) -> io::Error {
        move |cause| io::Error::other(Self { what, cause })
    }

    /// For `map_err`, after a step that only prepares the change.
    fn cause_alone(error: io::Error) -> io::Error {
        error
            .downcast::<Self>()
            .map_or_else(|error| error, |step| step.cause)
    }
}

/// Takes the outcome of clearing up, which has no bearing on the answer to the client.
fn tidied(outcome: io::Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!(
            "cannot clear up after a change, so some hidden files stay in the root: {error}"
        );
    }
}

fn is_temporary(name: &[u8]) -> bool {
    name.starts_with(TEMPORARY.as_bytes()) || name.starts_with(ASIDE.as_bytes())
}

fn is_same_file(one: &Stat, other: &Stat) -> bool {
    one.st_dev == other.st_dev && one.st_ino == other.st_ino
}

/// What is called `name`, if it is something that we serve.
fn served(folder: impl AsFd, name: &[u8]) -> io::Result<Option<Entry>> {
    Ok(stat(folder, name)?.as_ref().and_then(Entry::of))
}

fn subfolder(folder: impl AsFd, name: &[u8]) -> io::Result<OwnedFd> {
    rustix::fs::openat(folder, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())
        .map_err(unserved_is_absent)
}

fn stat(folder: impl AsFd, name: &[u8]) -> io::Result<Option<Stat>> {
    present(rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).map_err(io::Error::from))
}

/// Every name in a folder, our own included, and whether it may be a folder.
fn members(folder: impl AsFd) -> io::Result<Vec<(Vec<u8>, bool)>> {
    let mut members = Vec::new();
    for member in Dir::read_from(folder)? {
        let member = member?;
        let name = member.file_name().to_bytes();
        if name != b"." && name != b".." {
            members.push((
                name.to_vec(),
                matches!(member.file_type(), FileType::Directory | FileType::Unknown),
            ));
        }
    }
    Ok(members)
}

/// Looks again once the file clock has moved on, so that the next edit gets another ETag.
fn settled(look: impl Fn() -> io::Result<Option<Entry>>) -> io::Result<Option<Entry>> {
    let entry = look()?;
    let Some(wait) = entry.and_then(|entry| entry.unsettled_for()) else {
        return Ok(entry);
    };
    std::thread::sleep(wait);
    look()
}

fn present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// A link or a socket, or a file where a folder should be, counts as nothing at all.
fn unserved_is_absent(errno: Errno) -> io::Error {
    match errno {
        Errno::LOOP | Errno::NOTDIR | Errno::NXIO => Errno::NOENT.into(),
        other => other.into(),
    }
}
