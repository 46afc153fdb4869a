//! System calls on the members of an open folder. None of them follows a symbolic link.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};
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

/// A name in an open folder.
#[derive(Clone, Copy)]
pub(super) struct Location<'a> {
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

impl<'a> Location<'a> {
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
