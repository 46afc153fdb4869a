//! Keeps what a change is about to replace or delete.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use davkeep_disk::durable;

use super::versions::{History, Stored};
use crate::config::HistoryConfig;
use crate::store::{GROUP_AND_OTHERS, Store, StorePath, mode_without_acl};

/// The versions that one change adds. Dropping it settles them, by what the change has really done.
pub(crate) struct Kept<'a> {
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

impl History {
    pub(crate) fn begin<'a>(
        &'a self,
        store: &'a Store,
        config: &'a HistoryConfig,
        who: String,
    ) -> Kept<'a> {
        Kept {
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

impl Kept<'_> {
    /// Keeps the file at `path`, or the files below it. Those are about to go for good.
    pub(crate) fn add_doomed(&mut self, path: &StorePath) -> io::Result<()> {
        for file in self.covered_files(path)? {
            self.add(file, true)?;
        }
        Ok(())
    }

    /// Keeps the files that a move takes to where there is no history.
    pub(crate) fn add_leaving(&mut self, from: &StorePath, to: &StorePath) -> io::Result<()> {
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
        let number = older.last().map_or(1, |newest| newest.number + 1);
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

impl Drop for Kept<'_> {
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
