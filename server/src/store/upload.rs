//! The durable write: fill a temporary file, sync it, rename it, and sync its folder.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::AtFlags;

use super::entry::Entry;
use super::folder::{InitialMode, create_file, lock_for_change};
use super::root::Store;

/// Writeback is started each time that this many more bytes have arrived.
const WRITEBACK_INTERVAL: u64 = 16 << 20;
/// After a sync that took longer than this, the file gets a new date.
const SLOW_SYNC: Duration = Duration::from_millis(40);

/// A new version of a file. Nobody sees it until it is committed. Dropping it removes it.
pub(crate) struct Upload {
    file: File,
    folder: OwnedFd,
    /// This is `None` once the file has its final name.
    temporary_name: Option<String>,
    bytes_written: u64,
    /// Whether the commit is going to wait for the disk.
    will_sync: bool,
    /// The whole second that the client gives as the file's date.
    pub(crate) date: Option<SystemTime>,
}

impl Store {
    pub(super) fn begin_upload(&self, folder: OwnedFd, mode: InitialMode) -> io::Result<Upload> {
        lock_for_change(&folder);
        let temporary_name = self.temporary_name();
        let file = create_file(&folder, temporary_name.as_bytes(), mode)?;
        Ok(Upload {
            file,
            folder,
            temporary_name: Some(temporary_name),
            bytes_written: 0,
            will_sync: self.fsync,
            date: None,
        })
    }

    pub(super) fn commit_upload(
        &self,
        mut upload: Upload,
        folder: impl AsFd,
        name: &[u8],
    ) -> io::Result<Entry> {
        let date = unique_time();
        // The fraction keeps the ETags of two writes with one date apart.
        let fraction = date
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .subsec_nanos()
            .max(1);
        let given = upload
            .date
            .map(|second| second + Duration::from_nanos(fraction.into()));
        upload.file.set_modified(given.unwrap_or(date))?;
        self.sync_file(&upload.file)?;
        // During a slow sync, a client may have been told the old version's date. That date may
        // lie in the same second as ours.
        if given.is_none() && date.elapsed().is_ok_and(|elapsed| elapsed > SLOW_SYNC) {
            upload.file.set_modified(unique_time())?;
        }
        let temporary_name = upload.temporary_name.as_deref().unwrap_or_default();
        rustix::fs::renameat(&upload.folder, temporary_name, &folder, name)?;
        upload.temporary_name = None;
        let stat = rustix::fs::fstat(&upload.file)?;
        self.sync_change(&folder)?;
        Entry::from_stat(&stat).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }
}

impl Upload {
    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        let intervals_before = self.bytes_written / WRITEBACK_INTERVAL;
        self.bytes_written += bytes.len() as u64;
        if self.will_sync && self.bytes_written / WRITEBACK_INTERVAL > intervals_before {
            start_writeback(&self.file);
        }
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(name) = &self.temporary_name {
            // If it cannot be removed now, the sweep at the next start removes it.
            let _ = rustix::fs::unlinkat(&self.folder, name, AtFlags::empty());
        }
    }
}

/// Starts writing what has arrived to the disk, and drops what is already there from the cache.
///
/// This keeps the final sync short. It also keeps a large upload from pushing the served files out
/// of the cache.
#[cfg(target_os = "linux")]
fn start_writeback(file: &File) {
    // This is only advice. A write that fails shows in the final sync.
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
}

#[cfg(not(target_os = "linux"))]
fn start_writeback(_file: &File) {}

/// Returns the current time, but never the same one twice.
///
/// Inodes are reused, and the kernel's own timestamps are coarse. So without this, two versions of
/// a file could get the same ETag.
pub(super) fn unique_time() -> SystemTime {
    static LAST_NANOS: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_nanos() as u64;
    // A clock that was far ahead for a moment must not date all later files.
    let next_after = |last: u64| {
        if (now..now + 1_000_000_000).contains(&last) {
            last + 1
        } else {
            now
        }
    };
    let last = LAST_NANOS.update(Ordering::Relaxed, Ordering::Relaxed, next_after);
    UNIX_EPOCH + Duration::from_nanos(next_after(last))
}
