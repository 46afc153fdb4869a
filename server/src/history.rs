//! Old versions of served files, as plain files in the state folder.
//!
//! Those of `/a/b` are in `history/a/b/`. Their names start like the store's own, so no served
//! file's folder can be in their way.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use davkeep_disk::durable;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::config::HistoryConfig;
use crate::state::State;
use crate::store::{GROUP_AND_OTHERS, Store, StorePath, mode_without_acl};

/// A version's name is this, its number, the Unix time in milliseconds, and who, joined by `-`.
/// The `1` is the number of this format.
const PREFIX: &str = ".davkeep-v1-";
/// The folder that keeps numbers from being used again.
const NUMBERS: &str = ".davkeep-numbers-v1";
const MAX_WHO_BYTES: usize = 200;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'/').add(b'%').add(b':').add(b'\\');

#[derive(Clone)]
pub(crate) struct History {
    folder: PathBuf,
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
struct Stored {
    file: PathBuf,
    number: u64,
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

    /// Keeps only the newest `keep` versions of each file.
    pub(crate) fn trim(&self, keep: usize) -> io::Result<()> {
        let mut versions = self.all_below(&StorePath::default())?;
        versions.sort_by(|a, b| (a.file.parent(), b.number).cmp(&(b.file.parent(), a.number)));
        let files = versions.chunk_by(|a, b| a.file.parent() == b.file.parent());
        let surplus = files.flat_map(|newest_first| newest_first.iter().skip(keep));
        durable::remove_all(surplus.map(|stored| stored.file.clone())).map_err(|error| error.cause)
    }

    /// For the reset of test mode. Numbers start from 1 again.
    pub(crate) fn clear(&self) -> io::Result<()> {
        if_there(fs::remove_dir_all(&self.folder)).map(drop)
    }

    /// The highest number that a purge or `max_age` has taken from the file with this folder.
    fn last_removed(&self, folder: &Path) -> u64 {
        let text = fs::read_to_string(self.number_file(folder)).unwrap_or_default();
        text.parse().unwrap_or_default()
    }

    fn note_removed(&self, folder: &Path, number: u64) -> davkeep_disk::Result<()> {
        if self.last_removed(folder) >= number {
            return Ok(());
        }
        durable::create_subfolder(&self.folder.join(NUMBERS))?;
        durable::write(&self.number_file(folder), number.to_string())
    }

    /// It is named by a hash, so that a purge leaves no name behind.
    fn number_file(&self, folder: &Path) -> PathBuf {
        let path = folder.strip_prefix(&self.folder).unwrap_or(folder);
        let name = hex::encode(Sha256::digest(path.as_os_str().as_bytes()));
        self.folder.join(NUMBERS).join(name)
    }

    pub(crate) fn remove_older_than(&self, age: Duration) -> io::Result<usize> {
        let mut versions = self.all_below(&StorePath::default())?;
        versions.retain(|stored| stored.time.elapsed().is_ok_and(|elapsed| elapsed > age));
        self.remove(versions)
    }

    fn folder_of(&self, path: &StorePath) -> PathBuf {
        self.folder.join(OsStr::from_bytes(path.as_bytes()))
    }

    /// Oldest first.
    fn of_file(&self, path: &StorePath) -> io::Result<Vec<Stored>> {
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

    fn remove(&self, mut versions: Vec<Stored>) -> io::Result<usize> {
        versions.sort_by_key(|stored| Reverse(stored.number));
        let mut not_noted = Vec::new();
        for stored in &versions {
            let folder = stored.file.parent().unwrap_or(&self.folder);
            if self.note_removed(folder, stored.number).is_err() {
                not_noted.push((folder, stored.number));
            }
            durable::remove(&stored.file).map_err(|error| error.cause)?;
            // A folder that still holds anything stays.
            let mut folders = stored.file.ancestors().skip(1);
            folders.find(|folder| *folder == self.folder || fs::remove_dir(folder).is_err());
        }
        // A full disk may have room by now.
        let mut retries = not_noted.into_iter();
        if let Err(error) = retries.try_for_each(|(at, number)| self.note_removed(at, number)) {
            tracing::warn!("{error}; so the numbers of removed versions may be used again");
        }
        Ok(versions.len())
    }

    pub(crate) fn begin<'a>(
        &'a self,
        store: &'a Store,
        config: &'a HistoryConfig,
        who: String,
    ) -> PendingVersions<'a> {
        PendingVersions {
            history: self,
            store,
            config,
            who,
            added: Vec::new(),
            has_succeeded: false,
        }
    }

    /// Takes from the versions of a file what its new `mode` does not give to the group and to
    /// others. The change is made by now, and the folder is private, so a failure is only logged.
    pub(crate) fn narrow(&self, path: &StorePath, mode: u32) {
        let narrow = |stored: Stored| {
            let old = stored.file.metadata()?.mode();
            let excess = old & !mode & GROUP_AND_OTHERS;
            if excess == 0 {
                return Ok(());
            }
            fs::set_permissions(stored.file, Permissions::from_mode(old & !excess))
        };
        let versions = self.of_file(path);
        if let Err(error) = versions.and_then(|all| all.into_iter().try_for_each(narrow)) {
            tracing::warn!("cannot change the mode of the old versions of {path}: {error}");
        }
    }

    /// Removes the half copies that a crash has left.
    pub(crate) fn sweep(&self) -> davkeep_disk::Result<()> {
        durable::sweep(&self.unfinished())
    }

    fn unfinished(&self) -> PathBuf {
        self.folder.join(".davkeep-unfinished")
    }
}

impl Stored {
    fn name(number: u64, who: &str) -> String {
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

/// The versions that one change adds. Dropping it settles them, by what the change has really done.
pub(crate) struct PendingVersions<'a> {
    history: &'a History,
    store: &'a Store,
    config: &'a HistoryConfig,
    who: String,
    added: Vec<Added>,
    has_succeeded: bool,
}

struct Added {
    path: StorePath,
    /// Tells whether the served file is still the one that was kept.
    inode: u64,
    file: PathBuf,
    /// The versions that are too many once the change is made.
    surplus: Vec<PathBuf>,
}

impl PendingVersions<'_> {
    /// Keeps the file at `path`, or the files below it. Those are about to go for good.
    pub(crate) fn keep_replaced(&mut self, path: &StorePath) -> io::Result<()> {
        for file in self.covered_files(path)? {
            self.add(file, true)?;
        }
        Ok(())
    }

    /// Keeps the files that a move takes to where there is no history.
    pub(crate) fn keep_moved_out(&mut self, from: &StorePath, to: &StorePath) -> io::Result<()> {
        if self.config.paths.cover(to) {
            return Ok(());
        }
        for file in self.covered_files(from)? {
            // The file lives on. An edit on disk would change a hard link too.
            self.add(file, false)?;
        }
        Ok(())
    }

    pub(crate) fn succeed(mut self) {
        self.has_succeeded = true;
    }

    fn covered_files(&self, top: &StorePath) -> io::Result<Vec<StorePath>> {
        let mut files = Vec::new();
        let mut waiting = Vec::new();
        if self.config.paths.overlap(top) {
            waiting.extend(self.store.entry(top)?.map(|entry| (top.clone(), entry)));
        }
        while let Some((path, entry)) = waiting.pop() {
            if entry.is_folder && self.config.paths.overlap(&path) {
                waiting.extend(self.store.list(&path)?);
            } else if self.config.paths.cover(&path) {
                files.push(path);
            }
        }
        Ok(files)
    }

    fn add(&mut self, path: StorePath, may_link: bool) -> io::Result<()> {
        let mut older = self.history.of_file(&path)?;
        let (inode, mut links) = self.store.inode_and_links(&path)?;
        // A crash came after this very file was kept, and before its change.
        let is_same =
            |stored: &mut Stored| stored.file.metadata().is_ok_and(|it| it.ino() == inode);
        if links > 1
            && let Some(premature) = older.pop_if(is_same)
        {
            fs::remove_file(premature.file)?;
            links -= 1;
        }
        let newest = older.last().map_or(0, |newest| newest.number);
        let number = 1 + newest.max(self.history.last_removed(&self.history.folder_of(&path)));
        let folder = self.history.folder_of(&path);
        let file = folder.join(Stored::name(number, &self.who));
        if older.is_empty() {
            self.create_folder(&folder)?;
        }
        if !may_link || links > 1 || self.store.hard_link(&path, &file).is_err() {
            self.copy(&path, &file)?;
        }
        older.truncate((older.len() + 1).saturating_sub(self.config.keep.get()));
        self.added.push(Added {
            path,
            inode,
            file,
            surplus: older.into_iter().map(|stored| stored.file).collect(),
        });
        self.store.sync_path(&folder)
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        let existing = folder
            .ancestors()
            .position(Path::exists)
            .unwrap_or_default();
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        let mut parents = folder.ancestors().skip(1).take(existing);
        parents.try_for_each(|parent| self.store.sync_path(parent))
    }

    fn copy(&self, path: &StorePath, file: &Path) -> io::Result<()> {
        let unfinished = self.history.unfinished();
        self.create_folder(&unfinished)?;
        let mut copy = tempfile::Builder::new()
            .prefix(durable::UNFINISHED)
            .tempfile_in(unfinished)?;
        let mut original = self.store.open_file(path)?;
        // Where the file system can, this shares the blocks.
        io::copy(&mut original, copy.as_file_mut())?;
        // A deleted file is restored with this mode. Some file systems have no modes.
        let mode = Permissions::from_mode(mode_without_acl(&original)? | 0o400);
        let _ = copy.as_file().set_permissions(mode);
        self.store.sync_path(copy.path())?;
        // A purge may have removed the folder meanwhile.
        self.create_folder(file.parent().unwrap_or(file))?;
        copy.persist(file)?;
        Ok(())
    }
}

impl Drop for PendingVersions<'_> {
    fn drop(&mut self) {
        for added in &self.added {
            let is_still_served = || {
                let now = self.store.inode_and_links(&added.path);
                now.is_ok_and(|(inode, _)| inode == added.inode)
            };
            // A change that failed may have been made in part.
            let needless = if self.has_succeeded || !is_still_served() {
                &added.surplus[..]
            } else {
                std::slice::from_ref(&added.file)
            };
            for file in needless {
                if let Err(error) = fs::remove_file(file)
                    && error.kind() != io::ErrorKind::NotFound
                {
                    tracing::warn!("cannot remove {file:?}: {error}");
                }
            }
        }
    }
}
