use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{AtFlags, Mode, OFlags};

use super::permissions::Permissions;
use super::recovery::work_in;
use super::{Entry, Store, StorePath, stat};

const WRITE_BEHIND: u64 = 16 << 20;
const SLOW_SYNC: Duration = Duration::from_millis(40);

/// A new version of a file, which nobody sees before [`Store::commit`]. Dropping it removes it.
pub(crate) struct Upload {
    file: File,
    folder: OwnedFd,
    /// The temporary name, until the rename.
    name: Option<String>,
    /// How much has been written, if the commit is going to wait for the disk.
    to_sync: Option<u64>,
}

impl Store {
    /// Starts a new version of `path`.
    pub(crate) fn begin(&self, path: &StorePath) -> io::Result<Upload> {
        let (folder, name) = self.parent(path)?;
        let old = stat(&folder, name)?;
        if old.as_ref().is_some_and(|old| Entry::of(old).is_none()) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        self.begin_in(folder, old.is_some())
    }

    /// Makes `upload` the file at `path`, with the old one's permissions. Once this returns, a crash cannot undo it.
    pub(crate) fn commit(&self, upload: Upload, path: &StorePath) -> io::Result<Entry> {
        // Looked up anew: the folder in which the upload began may have been moved since.
        let (folder, name) = self.parent(path)?;
        match Permissions::of(&folder, name)? {
            Some(permissions) => {
                permissions.give_to(&upload.file)?;
                self.settle_properties(&folder, name)?;
            }
            None => self.forget_properties(&folder, name)?,
        }
        self.commit_in(upload, folder, name)
    }

    pub(super) fn begin_in(&self, folder: OwnedFd, is_private: bool) -> io::Result<Upload> {
        work_in(&folder);
        let name = self.temporary_name();
        let file = create(&folder, name.as_bytes(), is_private)?;
        Ok(Upload {
            file,
            folder,
            name: Some(name),
            to_sync: self.fsync.then_some(0),
        })
    }

    pub(super) fn commit_in(
        &self,
        mut upload: Upload,
        folder: impl AsFd,
        name: &[u8],
    ) -> io::Result<Entry> {
        let date = unique_time();
        upload.file.set_modified(date)?;
        self.sync_file(&upload.file)?;
        // Meanwhile a client may have been told the old version's date, which may lie in the same second.
        if date.elapsed().is_ok_and(|wait| wait > SLOW_SYNC) {
            upload.file.set_modified(unique_time())?;
        }
        rustix::fs::renameat(
            &upload.folder,
            upload.name.as_deref().unwrap_or_default(),
            &folder,
            name,
        )?;
        upload.name = None;
        let written = rustix::fs::fstat(&upload.file)?;
        self.sync_change(&folder)?;
        Entry::of(&written).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }
}

impl Upload {
    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        if let Some(total) = &mut self.to_sync {
            let before = std::mem::replace(total, *total + bytes.len() as u64);
            if before / WRITE_BEHIND != *total / WRITE_BEHIND {
                write_behind(&self.file);
            }
        }
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            // What cannot be removed now is swept at the next start.
            let _ = rustix::fs::unlinkat(&self.folder, name, AtFlags::empty());
        }
    }
}

/// A file that will get another's permissions is private until then. Any other has the server's umask.
pub(super) fn create(folder: impl AsFd, name: &[u8], is_private: bool) -> io::Result<File> {
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mode = Mode::from_raw_mode(if is_private { 0o600 } else { 0o666 });
    Ok(rustix::fs::openat(folder, name, flags, mode)?.into())
}

/// Starts the disk on what has arrived, and frees what it has finished. So the final sync is short, and a large
/// upload does not push the served files out of the cache.
#[cfg(target_os = "linux")]
fn write_behind(file: &File) {
    // Only advice: a write that fails shows in the final sync.
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
}

#[cfg(not(target_os = "linux"))]
fn write_behind(_: &File) {}

/// Now, but never the same twice: inodes are reused, and the kernel's own stamps are coarse.
pub(super) fn unique_time() -> SystemTime {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_nanos() as u64;
    let last = LAST.update(Ordering::Relaxed, Ordering::Relaxed, |last| {
        now.max(last + 1)
    });
    UNIX_EPOCH + Duration::from_nanos(now.max(last + 1))
}
