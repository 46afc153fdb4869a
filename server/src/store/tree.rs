//! Changes to whole folders.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, FileType, Mode};

use super::properties::SIDECARS;
use super::{Store, StorePath, TEMPORARY, members, present, stat, subfolder};

impl Store {
    pub(crate) fn create_folder(&self, path: &StorePath) -> io::Result<()> {
        if path.is_root() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let (folder, name) = self.parent(path)?;
        rustix::fs::mkdirat(&folder, name, Mode::from_raw_mode(0o777))?;
        self.forget_properties(&folder, name)?;
        self.sync(&folder)
    }

    /// Removes a file, or a folder with all that is in it, in one step as clients see it.
    pub(crate) fn remove(&self, path: &StorePath) -> io::Result<()> {
        let (folder, name) = self.parent(path)?;
        if !is_folder(&folder, name)? {
            rustix::fs::unlinkat(&folder, name, AtFlags::empty())?;
            self.sync(&folder)?;
            return self.forget_properties(&folder, name);
        }
        let hidden = self.temporary_name();
        rustix::fs::renameat(&folder, name, &folder, &hidden)?;
        self.sync(&folder)?;
        if let Err(error) = erase(&folder, hidden.as_bytes()) {
            // What cannot be removed must not stay hidden.
            rustix::fs::renameat(&folder, &hidden, &folder, name)?;
            return self.sync(&folder).and(Err(error));
        }
        self.forget_properties(&folder, name)
    }

    /// Removes a folder only if nothing is in it.
    pub(crate) fn remove_empty(&self, path: &StorePath) -> io::Result<()> {
        let (folder, name) = self.parent(path)?;
        let doomed = subfolder(&folder, name)?;
        // Files that were removed on disk may have left their properties.
        if members(&doomed)?.iter().all(|(member, _)| member == SIDECARS) {
            erase(&doomed, SIDECARS)?;
        }
        rustix::fs::unlinkat(&folder, name, AtFlags::REMOVEDIR)?;
        self.sync(&folder)?;
        self.forget_properties(&folder, name)
    }

    /// Removes the temporary files that a crash of an earlier run left behind.
    pub(crate) fn sweep(&self) -> io::Result<()> {
        self.sweep_below(&self.root)
    }

    fn sweep_below(&self, folder: &OwnedFd) -> io::Result<()> {
        let mut outcome = Ok(());
        for (name, may_be_folder) in members(folder)? {
            if name.starts_with(self.temporary_prefix.as_bytes()) {
                continue;
            }
            if name.starts_with(TEMPORARY.as_bytes()) {
                outcome = outcome.and(erase(folder, &name));
            } else if may_be_folder && let Ok(below) = subfolder(folder, &name) {
                outcome = outcome.and(self.sweep_below(&below));
            }
        }
        outcome
    }
}

pub(super) fn is_folder(folder: &OwnedFd, name: &[u8]) -> io::Result<bool> {
    Ok(stat(folder, name)?.is_some_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Directory))
}

/// Removes whatever is called `name`, if anything is.
pub(super) fn erase(folder: &OwnedFd, name: &[u8]) -> io::Result<()> {
    let flags = match present(subfolder(folder, name))? {
        Some(below) => {
            members(&below)?.iter().try_for_each(|(member, _)| erase(&below, member))?;
            AtFlags::REMOVEDIR
        }
        None => AtFlags::empty(),
    };
    present(rustix::fs::unlinkat(folder, name, flags).map_err(io::Error::from)).map(drop)
}
