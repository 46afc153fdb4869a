//! Small private files that survive a crash whole or not at all.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, Result};

/// What the name of an unfinished file or folder starts with.
pub const UNFINISHED: &str = ".unfinished-";
/// A file system refuses small files some time before its last block is taken.
#[cfg(unix)]
const MIN_FREE_BYTES: u64 = 16 << 10;

/// Replaces `path` in one step with a file that only its owner can read.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    write_all([(path.to_owned(), content.as_ref().to_vec())])
}

/// Like [`write()`], for files that belong together. No file is replaced until all of them are on
/// the disk.
pub fn write_all(files: impl IntoIterator<Item = (PathBuf, Vec<u8>)>) -> Result<()> {
    let mut staged = Vec::new();
    for (path, content) in files {
        let file = write_temporary(&path, &content).map_err(Error::of("write", &path))?;
        file.as_file()
            .sync_all()
            .map_err(Error::of("write", &path))?;
        staged.push((file, path));
    }
    for (file, path) in staged {
        rename_into_place(file, &path)?;
        sync_name(&path)?;
    }
    Ok(())
}

/// Like [`write()`], but a file that is there keeps its mode and its group.
#[cfg(unix)]
pub fn replace(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    use std::os::unix::fs::{MetadataExt, fchown};

    let prepare = || {
        let new = write_temporary(path, content.as_ref())?;
        // The mode must not open the file to another group than it was meant for.
        if let Ok(old) = path.metadata()
            && fchown(new.as_file(), None, Some(old.gid())).is_ok()
        {
            new.as_file().set_permissions(old.permissions())?;
        }
        new.as_file().sync_all()?;
        Ok(new)
    };
    rename_into_place(prepare().map_err(Error::of("write", path))?, path)?;
    sync_name(path)
}

/// Like [`write()`], but does not wait for the disk. Use it for a file that is of no use after a
/// crash.
pub fn write_unsynced(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let file = write_temporary(path, content.as_ref()).map_err(Error::of("write", path))?;
    rename_into_place(file, path)
}

/// Removes a file durably. It is no error if the file is already gone.
pub fn remove(path: &Path) -> Result<()> {
    remove_all([path.to_owned()])
}

/// Like [`remove`], for several files of one folder. It waits for the disk only once.
pub fn remove_all(paths: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    let mut last_removed = None;
    for path in paths {
        match fs::remove_file(&path) {
            Ok(()) => last_removed = Some(path),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(Error::of("remove", &path)(error)),
        }
    }
    if let Some(path) = last_removed {
        sync_name(&path)?;
    }
    Ok(())
}

/// Reads a file that may not exist yet.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Ok(content) => Ok(Some(content)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::of("read", path)(error)),
    }
}

/// Creates a folder and its parents, so that only the owner can enter them.
pub fn create_folder(path: &Path) -> Result<()> {
    let parent = folder_of(path);
    if !parent.exists() && parent != path {
        create_folder(parent)?;
    }
    create_subfolder(path)
}

/// Like [`create_folder`], but does not create the parents. So a state folder that was moved away
/// is not created again.
pub fn create_subfolder(path: &Path) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let builder = &mut DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(builder, 0o700);
    match builder.create(path) {
        Ok(()) => {}
        // Another process created it first.
        Err(_) if path.is_dir() => {}
        Err(error) => return Err(Error::of("create", path)(error)),
    }
    sync_name(path)
}

/// Takes the result of syncing a folder, and ignores the error of a file system that cannot do it.
/// Such a file system has nothing to wait for.
pub fn if_supported(synced: io::Result<()>) -> io::Result<()> {
    #[cfg(unix)]
    if let Err(error) = &synced {
        use rustix::io::Errno;

        if matches!(
            Errno::from_io_error(error),
            Some(Errno::INVAL | Errno::NOTSUP)
        ) {
            return Ok(());
        }
    }
    synced
}

/// Whether a write failed because the disk, or the user's quota, is full.
pub fn lacks_room(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    )
}

/// Whether the disk under `folder` can be written, but has no room for one more small file.
#[cfg(unix)]
pub fn is_full(folder: impl std::os::fd::AsFd) -> bool {
    let Ok(disk) = rustix::fs::fstatvfs(folder) else {
        return false;
    };
    let is_writable = !disk.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY);
    let free_bytes = disk.f_bavail.saturating_mul(disk.f_frsize);
    // A file system without a limit reports a total of zero.
    let lacks_blocks = disk.f_blocks > 0 && free_bytes < MIN_FREE_BYTES;
    let lacks_inodes = disk.f_files > 0 && disk.f_ffree == 0;
    is_writable && (lacks_blocks || lacks_inodes)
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
    for name in all_names(folder)? {
        if !name.starts_with(UNFINISHED) {
            continue;
        }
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

/// Syncs the folder of `path`, so that the creation or removal of `path` survives a crash.
pub fn sync_name(path: &Path) -> Result<()> {
    let folder = folder_of(path);
    File::open(folder)
        .and_then(|folder| if_supported(folder.sync_all()))
        .map_err(Error::of("sync", folder))
}

/// Writes a temporary file beside `path`. The file is removed if it is dropped.
fn write_temporary(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new()
        .prefix(UNFINISHED)
        .tempfile_in(folder_of(path))?;
    file.write_all(content)?;
    Ok(file)
}

fn rename_into_place(file: NamedTempFile, path: &Path) -> Result<()> {
    match file.persist(path) {
        Ok(_) => Ok(()),
        Err(failure) => Err(Error::of("write", path)(failure.error)),
    }
}

fn all_names(folder: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Ok(entries) => entries,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        Err(error) => return Err(Error::of("list", folder)(error)),
    };
    let mut names = Vec::new();
    for entry in entries {
        let entry = entry.map_err(Error::of("list", folder))?;
        names.push(entry.file_name().to_string_lossy().into_owned());
    }
    Ok(names)
}

fn folder_of(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => Path::new("."),
    }
}
