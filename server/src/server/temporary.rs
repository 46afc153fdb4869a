//! The temporary folder of a throwaway server. A later one removes it if its server was killed.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use tempfile::TempDir;

const PREFIX: &str = "davkeep-";
/// Marks a folder as ours to remove. It is locked for as long as its server lives.
const MARKER: &str = "throwaway.lock";

pub(super) struct Temporary {
    folder: TempDir,
    _lock: File,
}

impl Temporary {
    pub(super) fn create() -> io::Result<Self> {
        remove_leftovers();
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()?;
        // It gets its name only once it is locked, or another start could take it for a leftover.
        let marker = tempfile::NamedTempFile::new_in(&folder)?;
        marker.as_file().lock()?;
        let _lock = marker.persist(folder.path().join(MARKER))?;
        Ok(Self { folder, _lock })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn remove_leftovers() {
    let user = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(std::env::temp_dir())
        .into_iter()
        .flatten()
        .flatten()
    {
        let is_ours = entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(PREFIX.as_bytes())
            && entry
                .metadata()
                .is_ok_and(|folder| folder.is_dir() && folder.uid() == user);
        let folder = entry.path();
        if is_ours
            && let Ok(marker) = File::open(folder.join(MARKER))
            && marker.try_lock().is_ok()
            && let Err(error) = fs::remove_dir_all(&folder)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!("cannot remove {folder:?}, which an earlier run left: {error}");
        }
    }
}
