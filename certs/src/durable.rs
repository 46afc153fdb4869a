//! Small private files that survive a crash whole or not at all.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use tempfile::NamedTempFile;

use crate::{Error, Result};

/// What the name of an unfinished file or folder starts with.
pub(crate) const UNFINISHED: &str = ".unfinished-";

/// Replaces `path` in one step with a file that only its owner can read.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let steps = || -> io::Result<()> {
        let file = unfinished(path, content.as_ref())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder_of(path))?.sync_all()
    };
    steps().map_err(Error::file("write", path))
}

/// [`write()`] without the wait for the disk, for a file that means nothing after a crash.
pub fn write_unsynced(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let written = unfinished(path, content.as_ref()).and_then(|file| Ok(file.persist(path)?));
    written.map(drop).map_err(Error::file("write", path))
}

/// Removes a file for good. One that is already gone is no error.
pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(Error::file("remove", path)).and_then(|()| sync_name(path)),
    }
}

/// Reads a file that may not exist yet.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        content => content.map(Some).map_err(Error::file("read", path)),
    }
}

/// Creates a folder, and its parents, that only the owner can enter.
pub fn create_folder(path: &Path) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Error::file("create", path))?;
    sync_name(path)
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
    for name in all_names(folder)?.iter().filter(|name| name.starts_with(UNFINISHED)) {
        let path = folder.join(name);
        let removed = if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
        removed.map_err(Error::file("remove", &path))?;
    }
    Ok(())
}

/// Makes the appearance or disappearance of `path` durable.
pub(crate) fn sync_name(path: &Path) -> Result<()> {
    let folder = folder_of(path);
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(Error::file("sync", folder))
}

fn unfinished(path: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(folder_of(path))?;
    file.write_all(content).map(|()| file)
}

fn all_names(folder: &Path) -> Result<Vec<String>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect())
            .map_err(Error::file("list", folder)),
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
