//! Small private files that survive a crash whole or not at all.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;
use rustix::io::Errno;
use tempfile::NamedTempFile;

use crate::error::{Error, Result};

/// What the name of an unfinished file or folder starts with.
pub const UNFINISHED: &str = ".unfinished-";
/// A file system refuses small files some time before its last block is taken.
const LEAST_ROOM: u64 = 16 << 10;

/// Replaces `path` in one step with a file that only its owner can read.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    write_all([(path.to_owned(), content.as_ref().to_vec())])
}

/// [`write()`] for files that belong together. None is replaced until the disk has taken all of them.
pub fn write_all(files: impl IntoIterator<Item = (PathBuf, Vec<u8>)>) -> Result<()> {
    let mut staged = Vec::new();
    for (path, content) in files {
        let file =
            unfinished(&path, &content).and_then(|file| file.as_file().sync_all().map(|()| file));
        staged.push((file.map_err(Error::of("write", &path))?, path));
    }
    for (file, path) in staged {
        file.persist(&path)
            .map_err(|failure| Error::of("write", &path)(failure.error))?;
        sync_name(&path)?;
    }
    Ok(())
}

/// [`write()`] without the wait for the disk, for a file that means nothing after a crash.
pub fn write_unsynced(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let written = unfinished(path, content.as_ref()).and_then(|file| Ok(file.persist(path)?));
    written.map(drop).map_err(Error::of("write", path))
}

/// Removes a file for good. One that is already gone is no error.
pub fn remove(path: &Path) -> Result<()> {
    remove_all([path.to_owned()])
}

/// [`remove`] for files of one folder, with one wait for the disk.
pub fn remove_all(paths: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    let mut last = None;
    for path in paths {
        match fs::remove_file(&path) {
            Ok(()) => last = Some(path),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(Error::of("remove", &path)(error)),
        }
    }
    last.map_or(Ok(()), |path| sync_name(&path))
}

/// Reads a file that may not exist yet.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        content => content.map(Some).map_err(Error::of("read", path)),
    }
}

/// Creates a folder, and its parents, that only the owner can enter.
pub fn create_folder(path: &Path) -> Result<()> {
    if !folder_of(path).exists() && path != folder_of(path) {
        create_folder(folder_of(path))?;
    }
    create_subfolder(path)
}

/// [`create_folder`] without the parents. So a state folder that was moved away is not made anew.
pub fn create_subfolder(path: &Path) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    match DirBuilder::new().mode(0o700).create(path) {
        // Another process was quicker.
        Err(_) if path.is_dir() => {}
        created => created.map_err(Error::of("create", path))?,
    }
    sync_name(path)
}

/// Takes the outcome of syncing a folder. Some file systems cannot do that, and have nothing to wait for.
pub fn if_supported(synced: io::Result<()>) -> io::Result<()> {
    match synced {
        Err(error)
            if matches!(
                Errno::from_io_error(&error),
                Some(Errno::INVAL | Errno::NOTSUP)
            ) =>
        {
            Ok(())
        }
        synced => synced,
    }
}

/// Whether a write failed because the disk, or the user's quota, is full.
pub fn lacks_room(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    )
}

/// Whether the disk under `folder` can be written, but has no room for one more small file.
pub fn is_full(folder: impl AsFd) -> bool {
    rustix::fs::fstatvfs(folder).is_ok_and(|disk| {
        // A file system without a limit reports a total of zero.
        let lacks_blocks =
            disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < LEAST_ROOM;
        let lacks_inodes = disk.f_files > 0 && disk.f_ffree == 0;
        !disk.f_flag.contains(StatVfsMountFlags::RDONLY) && (lacks_blocks || lacks_inodes)
    })
}

/// The finished entries of a folder, sorted. A missing folder has none.
pub fn names(folder: &Path) -> Result<Vec<String>> {
    let mut names = all_names(folder)?;
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    Ok(names)
}

/// Removes what interrupted writes left in `folder`. Nobody else may be writing there.
pub fn sweep(folder: &Path) -> Result<()> {
    for name in all_names(folder)?
        .iter()
        .filter(|name| name.starts_with(UNFINISHED))
    {
        let path = folder.join(name);
        let removed = if path.is_dir() {
            fs::remove_dir_all(&path)
        } else {
            fs::remove_file(&path)
        };
        removed.map_err(Error::of("remove", &path))?;
    }
    Ok(())
}

/// Makes the appearance or disappearance of `path` durable.
pub fn sync_name(path: &Path) -> Result<()> {
    let folder = folder_of(path);
    File::open(folder)
        .and_then(|folder| if_supported(folder.sync_all()))
        .map_err(Error::of("sync", folder))
}

fn unfinished(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new()
        .prefix(UNFINISHED)
        .tempfile_in(folder_of(path))?;
    file.write_all(content).map(|()| file)
}

fn all_names(folder: &Path) -> Result<Vec<String>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries
            .and_then(|entries| {
                entries
                    .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
                    .collect()
            })
            .map_err(Error::of("list", folder)),
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}
