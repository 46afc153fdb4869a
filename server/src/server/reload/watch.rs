//! Notices that files have changed. While they have not, that costs one `stat` for each.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::config::Config;
use crate::error::Result;

/// Some file systems keep the time in steps of two seconds.
const TIMESTAMP_RESOLUTION: Duration = Duration::from_secs(2);

/// Polls the metadata of files or folders, without reading them.
pub(super) struct ChangeDetector {
    paths: Vec<PathBuf>,
    /// One for each path. It is `None` if the path could not be found.
    last_stamps: Vec<Option<Stamp>>,
    /// Whether a change since the last poll is sure to have given another stamp.
    stamps_are_reliable: bool,
}

/// A value that is loaded from files, and loaded again when their bytes change.
pub(super) struct Watched<T> {
    pub(super) value: T,
    detector: ChangeDetector,
    contents: Vec<Option<Vec<u8>>>,
    load: fn(&Config) -> Result<T>,
}

#[derive(PartialEq)]
struct Stamp {
    inode: u64,
    len: u64,
    changed: SystemTime,
}

impl ChangeDetector {
    /// The first poll counts as a change.
    pub(super) fn new(paths: Vec<PathBuf>) -> Self {
        Self {
            paths,
            last_stamps: Vec::new(),
            stamps_are_reliable: false,
        }
    }

    pub(super) fn may_have_changed(&mut self) -> bool {
        let stamps: Vec<Option<Stamp>> = self.paths.iter().map(|path| Stamp::of(path)).collect();
        let may_have_changed = !self.stamps_are_reliable || stamps != self.last_stamps;
        self.stamps_are_reliable = stamps.iter().flatten().all(Stamp::is_reliable);
        self.last_stamps = stamps;
        may_have_changed
    }
}

impl<T> Watched<T> {
    pub(super) fn new(
        config: &Config,
        paths: Vec<PathBuf>,
        load: fn(&Config) -> Result<T>,
    ) -> Result<Self> {
        // The contents are read first. So an edit between the two steps is noticed later.
        let contents = read_all(&paths);
        let value = load(config)?;
        Ok(Self {
            value,
            detector: ChangeDetector::new(paths),
            contents,
            load,
        })
    }

    /// Returns `None` if the files are as they were. After an error, the old value stays.
    pub(super) fn refresh(&mut self, config: &Config) -> Option<Result<()>> {
        if !self.detector.may_have_changed() {
            return None;
        }
        let contents = read_all(&self.detector.paths);
        if contents == self.contents {
            return None;
        }
        self.contents = contents;
        match (self.load)(config) {
            Ok(value) => {
                self.value = value;
                Some(Ok(()))
            }
            Err(error) => Some(Err(error)),
        }
    }
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let metadata = fs::metadata(path).ok()?;
        let seconds = metadata.ctime().max(0).unsigned_abs();
        Some(Self {
            inode: metadata.ino(),
            len: metadata.len(),
            changed: UNIX_EPOCH + Duration::new(seconds, metadata.ctime_nsec() as u32),
        })
    }

    /// Whether a change now would get another time than this one.
    fn is_reliable(&self) -> bool {
        let distance_from_now = match self.changed.elapsed() {
            Ok(age) => age,
            Err(in_future) => in_future.duration(),
        };
        distance_from_now > TIMESTAMP_RESOLUTION
    }
}

fn read_all(paths: &[PathBuf]) -> Vec<Option<Vec<u8>>> {
    paths.iter().map(|path| fs::read(path).ok()).collect()
}
