//! Notices that files have changed. While they have not, that costs one `stat` for each.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::Result;
use crate::config::Config;

/// Looks at files or folders, without reading them.
pub(crate) struct Watch {
    paths: Vec<PathBuf>,
    seen: Vec<Option<Stamp>>,
    /// Whether a change since the last look must have made another stamp.
    is_settled: bool,
}

#[derive(PartialEq)]
struct Stamp {
    inode: u64,
    len: u64,
    changed: SystemTime,
}

/// A value made from files, and made again when their bytes change.
pub(crate) struct Watched<T> {
    pub(crate) value: T,
    watch: Watch,
    contents: Vec<Option<Vec<u8>>>,
    make: fn(&Config) -> Result<T>,
}

impl Watch {
    /// The first look counts as a change.
    pub(crate) fn new(paths: Vec<PathBuf>) -> Self {
        Self {
            paths,
            seen: Vec::new(),
            is_settled: false,
        }
    }

    pub(crate) fn may_have_changed(&mut self) -> bool {
        let stamps: Vec<Option<Stamp>> = self
            .paths
            .iter()
            .map(|path| fs::metadata(path).ok().map(Stamp::of))
            .collect();
        let may_have_changed = !self.is_settled || stamps != self.seen;
        self.is_settled = stamps.iter().flatten().all(Stamp::is_settled);
        self.seen = stamps;
        may_have_changed
    }

    fn read(&self) -> Vec<Option<Vec<u8>>> {
        self.paths.iter().map(|path| fs::read(path).ok()).collect()
    }
}

impl Stamp {
    fn of(file: fs::Metadata) -> Self {
        let changed = UNIX_EPOCH
            + Duration::new(file.ctime().max(0).unsigned_abs(), file.ctime_nsec() as u32);
        Self {
            inode: file.ino(),
            len: file.len(),
            changed,
        }
    }

    /// Some file systems keep the time in steps of two seconds.
    fn is_settled(&self) -> bool {
        self.changed
            .elapsed()
            .unwrap_or_else(|ahead| ahead.duration())
            > Duration::from_secs(2)
    }
}

impl<T> Watched<T> {
    pub(crate) fn new(
        config: &Config,
        paths: Vec<PathBuf>,
        make: fn(&Config) -> Result<T>,
    ) -> Result<Self> {
        let watch = Watch::new(paths);
        Ok(Self {
            contents: watch.read(),
            value: make(config)?,
            watch,
            make,
        })
    }

    /// `None` if the files are as they were. After an error, the old value stays.
    pub(crate) fn refresh(&mut self, config: &Config) -> Option<Result<()>> {
        let contents = self.watch.may_have_changed().then(|| self.watch.read());
        self.contents = contents.filter(|contents| *contents != self.contents)?;
        Some((self.make)(config).map(|value| self.value = value))
    }
}
