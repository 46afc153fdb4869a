//! `--keep-uploads`: a copy of each uploaded version, for the leak scan.

use std::ffi::OsStr;
use std::fs::{DirBuilder, File};
use std::io::{self, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::store::StorePath;

/// The versions of `/a/b` are `a/b/upload-1`, `a/b/upload-2` and so on.
pub(crate) struct KeptUploads {
    pub(crate) folder: PathBuf,
}

impl KeptUploads {
    /// An upload that cannot be kept must fail, or a later scan would miss its secret.
    pub(super) fn add(&self, path: &StorePath, content: &File) -> io::Result<()> {
        let folder = self.folder.join(OsStr::from_bytes(path.as_bytes()));
        let copied = copy_into(&folder, content);
        copied.map_err(|error| {
            io::Error::other(format!("cannot keep the upload in {folder:?}: {error}"))
        })
    }
}

fn copy_into(folder: &Path, mut content: &File) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let mut copy = NamedTempFile::new_in(folder)?;
    content.rewind()?;
    io::copy(&mut content, &mut copy)?;
    for number in 1_u64.. {
        match copy.persist_noclobber(folder.join(format!("upload-{number}"))) {
            Ok(_) => break,
            Err(taken) if taken.error.kind() == io::ErrorKind::AlreadyExists => copy = taken.file,
            Err(failure) => return Err(failure.error),
        }
    }
    Ok(())
}
