use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{FileType, Stat};
use sha2::{Digest, Sha256};

/// The longest that a kernel's coarse file clock stands still.
const CLOCK_TICK: Duration = Duration::from_millis(11);
const SECOND: Duration = Duration::from_secs(1);
/// How long after a file's date another version could still get the same second.
const OPEN_DATE: Duration = Duration::from_millis(1050);

/// What the store knows about a file or folder without reading it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(crate) is_folder: bool,
    pub(crate) len: u64,
    pub(crate) modified: SystemTime,
    pub(crate) changed: SystemTime,
    pub(super) inode: u64,
}

impl Entry {
    /// `None` for what is never served: symbolic links, devices, pipes and sockets.
    #[allow(
        clippy::unnecessary_cast,
        reason = "the fields' types differ between systems"
    )]
    pub(super) fn of(stat: &Stat) -> Option<Self> {
        let is_folder = match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => false,
            FileType::Directory => true,
            _ => return None,
        };
        Some(Self {
            is_folder,
            len: stat.st_size as u64,
            modified: time(stat.st_mtime as i64, stat.st_mtime_nsec as u32),
            changed: time(stat.st_ctime as i64, stat.st_ctime_nsec as u32),
            inode: stat.st_ino as u64,
        })
    }

    /// A strong ETag, with its quotes. It names the write, and no byte of the content goes into it.
    pub(crate) fn etag(&self) -> String {
        let nanos = |time: SystemTime| {
            time.duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .as_nanos()
                .to_le_bytes()
        };
        let digest = Sha256::new()
            .chain_update(self.inode.to_le_bytes())
            .chain_update(self.len.to_le_bytes())
            .chain_update(nanos(self.modified))
            .chain_update(nanos(self.changed))
            .finalize();
        ["\"", &hex::encode(&digest[..12]), "\""].concat()
    }

    /// The date in `Last-Modified`. HTTP dates have whole seconds, and two versions must never share one.
    /// So a file that was written a moment ago is dated a second back, which matches no later request.
    pub(crate) fn last_modified(&self) -> SystemTime {
        self.modified.min(SystemTime::now() - OPEN_DATE)
    }

    /// Whether a client can tell by their dates that this is the newer one.
    pub(super) fn is_dated_after(&self, other: &Self) -> bool {
        self.modified >= other.modified + SECOND
    }

    /// How long a further write could still get this one's timestamps, and so its ETag.
    ///
    /// Our own writes need no such wait, where the file system keeps fractions of a second: each sets a modification
    /// time that no other has.
    pub(super) fn unsettled_for(&self) -> Option<Duration> {
        let is_whole = |time: SystemTime| {
            time.duration_since(UNIX_EPOCH)
                .is_ok_and(|it| it.subsec_nanos() == 0)
        };
        let tick = match self {
            Self {
                is_folder: true, ..
            } => return None,
            _ if is_whole(self.modified) && is_whole(self.changed) => SECOND + CLOCK_TICK,
            _ if self.modified == self.changed => CLOCK_TICK,
            _ => return None,
        };
        tick.checked_sub(self.changed.elapsed().ok()?)
    }
}

/// Clamped to the years that an HTTP date can spell.
fn time(seconds: i64, nanos: u32) -> SystemTime {
    UNIX_EPOCH + Duration::new(seconds.clamp(0, 253_402_300_799).unsigned_abs(), nanos)
}
