//! Cleans up after a crash. It leaves the work of running servers alone.

use std::io;
use std::os::fd::OwnedFd;

use super::error::if_found;
use super::folder::{Member, list_members, open_subfolder, stat};
use super::folder_lock::try_lock_for_sweep;
use super::names::{SIDECAR_FOLDER, is_backup, is_temporary};
use super::remove::remove_tree;
use super::root::Store;
use super::walk::{Step, Walk};

impl Store {
    /// Finishes or undoes each change that a crash cut short, and removes its temporary files.
    ///
    /// A folder that cannot be recovered does not stop the sweep. The first such error is returned.
    pub(crate) fn sweep(&self) -> io::Result<()> {
        let mut walk = Walk::inside(&self.root)?;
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
