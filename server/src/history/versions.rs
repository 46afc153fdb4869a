//! Lists and removes versions. A command can do so while the server adds others.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use davkeep_disk::durable;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use walkdir::WalkDir;

use crate::state::State;
use crate::store::StorePath;

/// A version's name is this, its number, the Unix time in milliseconds, and who, joined by `-`.
/// The `1` is the number of this format.
const PREFIX: &str = ".davkeep-v1-";
const MAX_WHO_BYTES: usize = 200;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'/').add(b'%').add(b':').add(b'\\');

#[derive(Clone)]
pub(crate) struct History {
    pub(super) folder: PathBuf,
}

/// Content that a file had, until someone replaced or deleted it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Version {
    /// The served file.
    pub path: String,
    /// It counts up for each file.
    pub number: u64,
    /// When it was replaced or deleted.
    pub time: SystemTime,
    /// Who did that.
    pub who: String,
    pub size: u64,
}

/// A version's file, and what its name says.
pub(super) struct Stored {
    pub(super) file: PathBuf,
    pub(super) number: u64,
    time: SystemTime,
    who: String,
}

impl History {
    pub(crate) fn of(state: &State) -> Self {
        Self {
            folder: state.path("history"),
        }
    }

    /// The versions of `path` and of all below it, newest first.
    pub(crate) fn list(&self, path: &StorePath) -> io::Result<Vec<Version>> {
        let mut versions = Vec::new();
        for stored in self.all_below(path)? {
            let Some(metadata) = if_there(stored.file.metadata())? else {
                continue;
            };
            let folder = stored.file.parent().unwrap_or(&self.folder);
            let names = folder.strip_prefix(&self.folder).unwrap_or(folder);
            let join = |path: StorePath, name: &OsStr| path.join(name.as_bytes());
            let path = names.iter().try_fold(StorePath::default(), join);
            versions.push(Version {
                path: path.map_err(io::Error::other)?.to_text(),
                number: stored.number,
                time: stored.time,
                who: stored.who,
                size: metadata.len(),
            });
        }
        // The clock may have gone back, so the numbers decide among the versions of one file.
        versions.sort_by(|a, b| a.path.cmp(&b.path).then(b.number.cmp(&a.number)));
        Ok(versions)
    }

    pub(crate) fn open(&self, path: &StorePath, number: u64) -> io::Result<Option<File>> {
        let mut versions = self.of_file(path)?.into_iter();
        match versions.find(|stored| stored.number == number) {
            Some(stored) => if_there(File::open(stored.file)),
            None => Ok(None),
        }
    }

    /// Removes the versions of `path` and of all below it, and returns how many there were.
    pub(crate) fn purge(&self, path: &StorePath) -> io::Result<usize> {
        self.remove(self.all_below(path)?)
    }

    pub(crate) fn remove_older_than(&self, age: Duration) -> io::Result<usize> {
        let mut versions = self.all_below(&StorePath::default())?;
        versions.retain(|stored| stored.time.elapsed().is_ok_and(|elapsed| elapsed > age));
        self.remove(versions)
    }

    pub(super) fn folder_of(&self, path: &StorePath) -> PathBuf {
        self.folder.join(OsStr::from_bytes(path.as_bytes()))
    }

    /// Oldest first.
    pub(super) fn of_file(&self, path: &StorePath) -> io::Result<Vec<Stored>> {
        let mut versions = Vec::new();
        for entry in if_there(fs::read_dir(self.folder_of(path)))?
            .into_iter()
            .flatten()
        {
            versions.extend(Stored::at(entry?.path()));
        }
        versions.sort_by_key(|stored| stored.number);
        Ok(versions)
    }

    fn all_below(&self, path: &StorePath) -> io::Result<Vec<Stored>> {
        let mut versions = Vec::new();
        for entry in WalkDir::new(self.folder_of(path)) {
            let entry = if_there(entry.map_err(io::Error::from))?;
            versions.extend(entry.and_then(|entry| Stored::at(entry.into_path())));
        }
        Ok(versions)
    }

    fn remove(&self, versions: Vec<Stored>) -> io::Result<usize> {
        for stored in &versions {
            durable::remove(&stored.file).map_err(|error| error.cause)?;
            // A folder that still holds anything stays.
            let mut folders = stored.file.ancestors().skip(1);
            folders.find(|folder| *folder == self.folder || fs::remove_dir(folder).is_err());
        }
        Ok(versions.len())
    }
}

impl Stored {
    pub(super) fn name(number: u64, who: &str) -> String {
        let time = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let mut who = utf8_percent_encode(who, ESCAPED).to_string();
        who.truncate(MAX_WHO_BYTES);
        format!("{PREFIX}{number}-{}-{who}", time.as_millis())
    }

    fn at(file: PathBuf) -> Option<Self> {
        let name = Path::file_name(&file)?.to_str()?.strip_prefix(PREFIX)?;
        let mut parts = name.splitn(3, '-');
        Some(Self {
            number: parts.next()?.parse().ok()?,
            time: UNIX_EPOCH.checked_add(Duration::from_millis(parts.next()?.parse().ok()?))?,
            who: percent_decode_str(parts.next()?)
                .decode_utf8_lossy()
                .into_owned(),
            file,
        })
    }
}

fn if_there<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
