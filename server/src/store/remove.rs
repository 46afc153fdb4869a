//! Removes whole folders, and what a crash has left. It leaves the work of running servers alone.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Access, AtFlags};
use rustix::io::Errno;

use super::error::{PartlyDone, if_found, warn_if_failed};
use super::folder::{
    Member, SIDECAR_FOLDER, is_backup, is_temporary, list_members, lock_for_change, open_subfolder,
    stat, try_lock_for_sweep,
};
use super::root::Store;
use super::walk::{Step, Walk};

pub(super) const PARTLY_DELETED: &str = "only a part of the folder could be deleted";

impl Store {
    /// Renames the folder to a temporary name first, so that clients see it go in one step.
    pub(super) fn remove_folder(&self, parent: &OwnedFd, name: &[u8]) -> io::Result<()> {
        lock_for_change(parent);
        let temporary_name = self.temporary_name();
        match rustix::fs::renameat(parent, name, parent, &temporary_name) {
            Ok(()) => {}
            // overlayfs cannot rename a folder of a lower layer. A full disk may have no room for
            // the new name.
            Err(Errno::XDEV | Errno::NOSPC | Errno::DQUOT) => {
                remove_tree(parent, name).map_err(PartlyDone::wrap(PARTLY_DELETED))?;
                return self.sync_change(parent);
            }
            Err(errno) => return Err(errno.into()),
        }
        self.sync_change(parent)?;
        if let Err(error) = remove_tree(parent, temporary_name.as_bytes()) {
            // What cannot be removed must not stay hidden.
            let restored = rustix::fs::renameat(parent, &temporary_name, parent, name);
            warn_if_failed(restored.map_err(io::Error::from));
            warn_if_failed(self.sync_folder(parent));
            return Err(PartlyDone::wrap(PARTLY_DELETED)(error));
        }
        Ok(())
    }

    /// Finishes or undoes each change that a crash cut short, and removes its temporary files.
    ///
    /// A folder that cannot be recovered does not stop the sweep. The first such error is returned.
    pub(crate) fn sweep(&self) -> io::Result<()> {
        let mut walk = Walk::inside(self.open_root()?)?;
        let mut outcome = self.recover_folder(walk.folder(), walk.remaining());
        while let Some(step) = walk.next()? {
            if let Step::Member(member) = step
                && !is_temporary(&member.name)
                && walk.enter(&member).unwrap_or(false)
            {
                let recovered = self.recover_folder(walk.folder(), walk.remaining());
                outcome = outcome.and(recovered);
            }
        }
        outcome
    }

    /// `members` was read before this call. So if the folder is unlocked now, none of the temporary
    /// names among them is in use.
    fn recover_folder(&self, folder: &OwnedFd, members: &[Member]) -> io::Result<()> {
        let names = || members.iter().map(|member| member.name.as_slice());
        let has_sidecars = names().any(|name| name == SIDECAR_FOLDER);
        if !has_sidecars && !names().any(is_temporary) {
            return Ok(());
        }

        let lock = open_subfolder(folder, b".")?;
        if !try_lock_for_sweep(&lock) {
            return Ok(());
        }
        for backup_name in names().filter(|name| is_backup(name)) {
            self.restore_backup(folder, backup_name)?;
        }
        let mut outcome = Ok(());
        if has_sidecars {
            outcome = self.recover_all_sidecars(folder);
        }
        drop(lock);

        for name in names().filter(|name| is_temporary(name)) {
            let removed = remove_tree(folder, name);
            outcome = outcome.and(removed);
        }
        outcome
    }

    /// Moves what is in a backup folder back into `folder`, unless its replacement is there.
    pub(super) fn restore_backup(&self, folder: &OwnedFd, backup_name: &[u8]) -> io::Result<()> {
        let Some(backup) = if_found(open_subfolder(folder, backup_name))? else {
            return Ok(());
        };
        for member in list_members(&backup)? {
            if stat(folder, &member.name)?.is_none() {
                rustix::fs::renameat(&backup, &member.name, folder, &member.name)?;
                self.sync_folder(folder)?;
            }
        }
        Ok(())
    }
}

/// Refuses a tree that [`remove_tree`] could remove only in part, as far as that can be known
/// beforehand.
pub(super) fn check_removable(folder: &OwnedFd, name: &[u8]) -> io::Result<()> {
    check_writable(folder)?;
    let mut walk = Walk::of(folder, name)?;
    while let Some(step) = walk.next()? {
        if let Step::Member(member) = step
            && walk.enter(&member)?
        {
            if is_mount_point(walk.folder()) {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            if !walk.remaining().is_empty() {
                check_writable(walk.folder())?;
            }
        }
    }
    Ok(())
}

/// Removes `name` and everything in it. It is no error if nothing has that name.
pub(super) fn remove_tree(folder: &OwnedFd, name: &[u8]) -> io::Result<()> {
    let mut walk = Walk::of(folder, name)?;
    while let Some(step) = walk.next()? {
        let removed = match step {
            Step::Member(member) => {
                if walk.enter(&member)? {
                    // A folder is removed when the walk leaves it.
                    continue;
                }
                rustix::fs::unlinkat(walk.folder(), member.name, AtFlags::empty())
            }
            Step::LeftFolder(name) => rustix::fs::unlinkat(walk.folder(), name, AtFlags::REMOVEDIR),
        };
        if_found(removed)?;
    }
    Ok(())
}

fn check_writable(folder: &OwnedFd) -> io::Result<()> {
    rustix::fs::accessat(folder, ".", Access::WRITE_OK, AtFlags::empty())?;
    Ok(())
}

#[cfg(target_os = "linux")]
fn is_mount_point(folder: &OwnedFd) -> bool {
    use rustix::fs::{StatxAttributes, StatxFlags};

    rustix::fs::statx(folder, "", AtFlags::EMPTY_PATH, StatxFlags::empty())
        .is_ok_and(|statx| statx.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

#[cfg(not(target_os = "linux"))]
fn is_mount_point(_folder: &OwnedFd) -> bool {
    false
}
