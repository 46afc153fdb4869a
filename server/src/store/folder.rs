//! System calls on the members of an open folder. None of them follows a symbolic link.
//!
//! Several servers may share a root. Each holds a shared `flock` on a folder while it has
//! unfinished work there. The system drops that lock when the process dies. So the temporary files
//! in an unlocked folder belong to no running server.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};
use rustix::fs::{AtFlags, Dir, FileType, FlockOperation, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::entry::Entry;
use super::error::if_found;

pub(super) const FOLDER_FLAGS: OFlags = OFlags::RDONLY
    .union(OFlags::DIRECTORY)
    .union(OFlags::CLOEXEC);
/// Without `NONBLOCK`, opening a named pipe would wait for a writer.
pub(super) const READ_FLAGS: OFlags = OFlags::RDONLY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::NONBLOCK)
    .union(OFlags::CLOEXEC);
/// Every name here is this one, followed by a hyphen and more.
const RESERVED: &[u8] = b".davkeep";
pub(super) const TEMPORARY_PREFIX: &str = ".davkeep-tmp-";
/// Starts the name of a temporary folder that holds what a copy or move is replacing. The replaced
/// file or folder keeps its own name in there.
pub(super) const BACKUP_PREFIX: &str = ".davkeep-aside-";
/// The folder that holds the properties of the files and folders beside it.
pub(super) const SIDECAR_FOLDER: &[u8] = b".davkeep-props";
/// The root has no folder above it, so its sidecar is among those of its members.
pub(super) const ROOT_SIDECAR: &[u8] = b".davkeep-root";
/// Starts the name of a sidecar whose file is about to be copied or moved into place.
pub(super) const PENDING_SIDECAR_PREFIX: &str = ".davkeep-next-";
const ATTEMPTS: usize = 20;
const RETRY_DELAY: Duration = Duration::from_millis(2);

/// A name in an open folder.
#[derive(Clone, Copy)]
pub(super) struct NameInFolder<'a> {
    pub(super) folder: &'a OwnedFd,
    pub(super) name: &'a [u8],
}

/// A name in the listing of a folder.
pub(super) struct Member {
    pub(super) name: Vec<u8>,
    /// Also true if the listing does not give the type.
    pub(super) may_be_folder: bool,
}

/// Who may open a new file.
#[derive(Clone, Copy)]
pub(crate) enum InitialMode {
    /// Only the server may. This is for a file that will get its permissions later.
    Private,
    /// The server's umask decides.
    Umask,
}

impl<'a> NameInFolder<'a> {
    pub(super) fn new(folder: &'a OwnedFd, name: &'a [u8]) -> Self {
        Self { folder, name }
    }
}

pub(super) fn open_subfolder(folder: impl AsFd, name: &[u8]) -> io::Result<OwnedFd> {
    rustix::fs::openat(folder, name, FOLDER_FLAGS | OFlags::NOFOLLOW, Mode::empty())
        .map_err(hide_unserved)
}

/// Opens a file or folder for reading.
pub(super) fn open_member(folder: impl AsFd, name: &[u8]) -> io::Result<File> {
    rustix::fs::openat(folder, name, READ_FLAGS, Mode::empty())
        .map(File::from)
        .map_err(hide_unserved)
}

pub(super) fn create_file(folder: impl AsFd, name: &[u8], mode: InitialMode) -> io::Result<File> {
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mode = match mode {
        InitialMode::Private => Mode::from_raw_mode(0o600),
        InitialMode::Umask => Mode::from_raw_mode(0o666),
    };
    Ok(rustix::fs::openat(folder, name, flags, mode)?.into())
}

/// Returns `None` if nothing has that name.
pub(super) fn stat(folder: impl AsFd, name: &[u8]) -> io::Result<Option<Stat>> {
    if_found(rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW))
}

/// Returns `None` unless a file or folder has that name. Nothing else is served.
pub(super) fn served_entry(folder: impl AsFd, name: &[u8]) -> io::Result<Option<Entry>> {
    Ok(stat(folder, name)?.as_ref().and_then(Entry::from_stat))
}

/// Lists everything in a folder, including the store's own files.
pub(super) fn list_members(folder: impl AsFd) -> io::Result<Vec<Member>> {
    let mut members = Vec::new();
    for member in Dir::read_from(folder)? {
        let member = member?;
        let name = member.file_name().to_bytes();
        if name != b"." && name != b".." {
            members.push(Member {
                name: name.to_vec(),
                may_be_folder: matches!(
                    member.file_type(),
                    FileType::Directory | FileType::Unknown
                ),
            });
        }
    }
    Ok(members)
}

pub(super) fn is_same_file(one: &Stat, other: &Stat) -> bool {
    one.st_dev == other.st_dev && one.st_ino == other.st_ino
}

/// Reports a symbolic link, a socket, or a file where a folder should be, as "not found".
fn hide_unserved(errno: Errno) -> io::Error {
    match errno {
        Errno::LOOP | Errno::NOTDIR | Errno::NXIO => Errno::NOENT.into(),
        other => other.into(),
    }
}

/// Letter case is ignored, because some file systems ignore it.
pub(super) fn is_reserved(name: &[u8]) -> bool {
    let Some((start, rest)) = name.split_at_checked(RESERVED.len()) else {
        return false;
    };
    start.eq_ignore_ascii_case(RESERVED) && matches!(rest, [] | [b'-', ..])
}

pub(super) fn is_temporary(name: &[u8]) -> bool {
    name.starts_with(TEMPORARY_PREFIX.as_bytes()) || is_backup(name)
}

pub(super) fn is_backup(name: &[u8]) -> bool {
    name.starts_with(BACKUP_PREFIX.as_bytes())
}

/// Keeps sweeps out of `folder` until this descriptor is closed.
///
/// A sweep holds its lock only for an instant. Another program may hold one for long, and then
/// this gives up. That is safe, because the other program's lock keeps sweeps out too.
pub(super) fn lock_for_change(folder: impl AsFd) {
    let lock = || rustix::fs::flock(&folder, FlockOperation::NonBlockingLockShared);
    let pauses = ConstantBuilder::new()
        .with_delay(RETRY_DELAY)
        .with_max_times(ATTEMPTS);
    let _ = lock
        .retry(pauses)
        .when(|errno| *errno == Errno::WOULDBLOCK)
        .call();
}

/// Returns false if someone is working in `folder`. The lock lasts until this descriptor is closed.
pub(super) fn try_lock_for_sweep(folder: impl AsFd) -> bool {
    // Only a conflicting lock counts as failure, because some file systems have no locks.
    rustix::fs::flock(folder, FlockOperation::NonBlockingLockExclusive) != Err(Errno::WOULDBLOCK)
}
