//! Changes to whole folders.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Access, AtFlags, Mode};
use rustix::io::Errno;

use super::path::is_reserved;
use super::properties::SIDECARS;
use super::recovery::work_in;
use super::walk::{Step, Walk};
use super::{PartlyDone, Store, StorePath, members, present, served, stat, subfolder, tidied};

pub(super) const PARTLY_DELETED: &str = "only a part of the folder could be deleted";

impl Store {
    pub(crate) fn create_folder(&self, path: &StorePath) -> io::Result<()> {
        if path.is_root() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let (folder, name) = self.parent(path)?;
        if stat(&folder, name)?.is_none() {
            self.forget_properties(&folder, name)?;
        }
        rustix::fs::mkdirat(&folder, name, Mode::from_raw_mode(0o777))?;
        self.sync_change(&folder)
    }

    /// Removes a file, or a folder with all that is in it, in one step as clients see it.
    pub(crate) fn remove(&self, path: &StorePath) -> io::Result<()> {
        let (folder, name) = self.parent(path)?;
        self.settle_properties(&folder, name)?;
        if served(&folder, name)?.is_some_and(|entry| entry.is_folder) {
            check_removable(&folder, name)?;
            self.remove_folder(&folder, name)?;
        } else {
            rustix::fs::unlinkat(&folder, name, AtFlags::empty())?;
            self.sync_change(&folder)?;
        }
        tidied(self.forget_properties(&folder, name));
        Ok(())
    }

    /// Removes a folder only if nothing is in it.
    pub(crate) fn remove_empty(&self, path: &StorePath) -> io::Result<()> {
        let (folder, name) = self.parent(path)?;
        self.settle_properties(&folder, name)?;
        let doomed = subfolder(&folder, name)?;
        // Files that were removed on disk may have left their properties.
        if members(&doomed)?
            .iter()
            .all(|(member, _)| member == SIDECARS)
        {
            erase(&doomed, SIDECARS)?;
        }
        rustix::fs::unlinkat(&folder, name, AtFlags::REMOVEDIR)?;
        self.sync_change(&folder)?;
        tidied(self.forget_properties(&folder, name));
        Ok(())
    }

    /// How many bytes longer than `folder` the longest path below it is.
    pub(crate) fn longest_below(&self, folder: &StorePath) -> io::Result<usize> {
        let mut walk = Walk::inside(self.folder(folder)?)?;
        let mut len = 0;
        let mut longest = 0;
        while let Some(step) = walk.next()? {
            match step {
                Step::Member { name, .. } if is_reserved(&name) => {}
                Step::Member {
                    name,
                    may_be_folder,
                } => {
                    longest = longest.max(len + 1 + name.len());
                    // No client can reach into a folder that the server may not read.
                    match may_be_folder.then(|| walk.enter(&name)) {
                        Some(Ok(true)) => len += 1 + name.len(),
                        Some(Err(error)) if error.kind() != io::ErrorKind::PermissionDenied => {
                            return Err(error);
                        }
                        _ => {}
                    }
                }
                Step::Left(name) => len -= 1 + name.len(),
            }
        }
        Ok(longest)
    }

    fn remove_folder(&self, folder: &OwnedFd, name: &[u8]) -> io::Result<()> {
        work_in(folder);
        let hidden = self.temporary_name();
        match rustix::fs::renameat(folder, name, folder, &hidden) {
            // overlayfs renames no folder of a lower layer, and a full disk may have no room for the new name.
            Err(Errno::XDEV | Errno::NOSPC | Errno::DQUOT) => {
                erase(folder, name).map_err(PartlyDone::because(PARTLY_DELETED))?;
                return self.sync_change(folder);
            }
            renamed => renamed?,
        }
        self.sync_change(folder)?;
        if let Err(error) = erase(folder, hidden.as_bytes()) {
            // What cannot be removed must not stay hidden.
            tidied(rustix::fs::renameat(folder, &hidden, folder, name).map_err(io::Error::from));
            tidied(self.sync_folder(folder));
            return Err(PartlyDone::because(PARTLY_DELETED)(error));
        }
        Ok(())
    }
}

/// Refuses what [`erase`] could remove only in part, as far as that shows beforehand.
pub(super) fn check_removable(folder: &OwnedFd, name: &[u8]) -> io::Result<()> {
    let check_writable =
        |folder: &OwnedFd| rustix::fs::accessat(folder, ".", Access::WRITE_OK, AtFlags::empty());
    check_writable(folder)?;
    let mut walk = Walk::of(folder, name)?;
    while let Some(step) = walk.next()? {
        if let Step::Member {
            name,
            may_be_folder: true,
        } = step
            && walk.enter(&name)?
        {
            if is_mount_point(walk.folder()) {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            if !walk.members().is_empty() {
                check_writable(walk.folder())?;
            }
        }
    }
    Ok(())
}

/// Removes whatever is called `name`, if anything is.
pub(super) fn erase(folder: &OwnedFd, name: &[u8]) -> io::Result<()> {
    let mut walk = Walk::of(folder, name)?;
    while let Some(step) = walk.next()? {
        let (name, flags) = match step {
            Step::Member {
                name,
                may_be_folder: true,
            } if walk.enter(&name)? => continue,
            Step::Member { name, .. } => (name, AtFlags::empty()),
            Step::Left(name) => (name, AtFlags::REMOVEDIR),
        };
        present(rustix::fs::unlinkat(walk.folder(), name, flags).map_err(io::Error::from))?;
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn is_mount_point(folder: &OwnedFd) -> bool {
    use rustix::fs::{StatxAttributes, StatxFlags};

    rustix::fs::statx(folder, "", AtFlags::EMPTY_PATH, StatxFlags::empty())
        .is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

#[cfg(not(target_os = "linux"))]
fn is_mount_point(_: &OwnedFd) -> bool {
    false
}
