//! The metadata of a file or folder, and the ETag and date that come from it.

use std::io;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use davkeep_client::routes::OPAQUE_ETAG_START;
use rustix::fs::{FileType, Stat};
use sha2::{Digest, Sha256};

/// The longest that a kernel's coarse file clock stands still.
const CLOCK_TICK: Duration = Duration::from_millis(11);
const SECOND: Duration = Duration::from_secs(1);
/// For this long after a file's date, another version could still get the same second.
const SAME_DATE_WINDOW: Duration = Duration::from_millis(1050);
/// The last second of the year 9999. An HTTP date cannot spell a later one.
const MAX_TIMESTAMP: i64 = 253_402_300_799;

/// What the store knows about a file or folder without reading it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(crate) is_folder: bool,
    pub(crate) len: u64,
    /// The permission bits.
    pub(crate) mode: u32,
    /// The `mtime`.
    pub(crate) modified: SystemTime,
    /// The `ctime`.
    pub(crate) changed: SystemTime,
    pub(super) inode: u64,
}

impl Entry {
    /// Returns `None` for what is never served: symbolic links, devices, pipes and sockets.
    #[allow(
        clippy::unnecessary_cast,
        reason = "the fields' types differ between systems"
    )]
    pub(super) fn from_stat(stat: &Stat) -> Option<Self> {
        let is_folder = match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => false,
            FileType::Directory => true,
            _ => return None,
        };
        Some(Self {
            is_folder,
            len: stat.st_size as u64,
            mode: stat.st_mode as u32 & 0o7777,
            modified: clamped_time(stat.st_mtime as i64, stat.st_mtime_nsec as u32),
            changed: clamped_time(stat.st_ctime as i64, stat.st_ctime_nsec as u32),
            inode: stat.st_ino as u64,
        })
    }

    /// A strong ETag, with its quotes. It identifies the write. No byte of the content goes into
    /// it.
    ///
    /// The size goes in only where the times may be too coarse to tell two versions apart. Any other
    /// ETag starts with a mark, which lets a client store it beside a secret.
    pub(crate) fn etag(&self) -> String {
        let mut digest = Sha256::new().chain_update(self.inode.to_le_bytes());
        let mut start = OPAQUE_ETAG_START;
        if self.resolution().is_some() {
            digest.update(self.len.to_le_bytes());
            start = "\"";
        }
        let digest = digest
            .chain_update(since_epoch(self.modified).as_nanos().to_le_bytes())
            .chain_update(since_epoch(self.changed).as_nanos().to_le_bytes())
            .finalize();
        [start, &hex::encode(&digest[..12]), "\""].concat()
    }

    /// The date in `Last-Modified`.
    ///
    /// HTTP dates have whole seconds, and two versions must never share one. So a file that was
    /// written a moment ago is dated a second back. That date matches no later request.
    pub(crate) fn last_modified(&self) -> SystemTime {
        self.modified.min(SystemTime::now() - SAME_DATE_WINDOW)
    }

    /// Whether a client can tell by their dates that this is the newer one.
    pub(super) fn is_dated_after(&self, other: &Self) -> bool {
        self.modified >= other.modified + SECOND
    }

    /// For how much longer another write could get the same timestamps, and so the same ETag.
    ///
    /// The server's own writes need no such wait on a file system that keeps fractions of a
    /// second. Each of them sets a modification time that no other has.
    pub(super) fn time_until_stable(&self) -> Option<Duration> {
        if self.is_folder {
            return None;
        }
        let resolution = self.resolution()?;
        resolution.checked_sub(self.changed.elapsed().ok()?)
    }

    /// How long the clock that dated this file stands still. `None` if its time was set exactly.
    fn resolution(&self) -> Option<Duration> {
        if is_whole_second(self.modified) && is_whole_second(self.changed) {
            return Some(SECOND + CLOCK_TICK);
        }
        // If the kernel set both, another program wrote the file.
        (self.modified == self.changed).then_some(CLOCK_TICK)
    }
}

/// Calls `look_up`. If the file has only just been written, this waits for the file clock to
/// advance and calls it again. The next edit is then sure to get another ETag.
pub(super) fn stable_entry(
    look_up: impl Fn() -> io::Result<Option<Entry>>,
) -> io::Result<Option<Entry>> {
    let Some(entry) = look_up()? else {
        return Ok(None);
    };
    let Some(wait) = entry.time_until_stable() else {
        return Ok(Some(entry));
    };
    std::thread::sleep(wait);
    look_up()
}

fn clamped_time(seconds: i64, nanos: u32) -> SystemTime {
    UNIX_EPOCH + Duration::new(seconds.clamp(0, MAX_TIMESTAMP).unsigned_abs(), nanos)
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

fn is_whole_second(time: SystemTime) -> bool {
    since_epoch(time).subsec_nanos() == 0
}
