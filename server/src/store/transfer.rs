//! The steps of a copy or move. What it replaces stays until the replacement is complete.

use std::io;
use std::os::fd::OwnedFd;
use std::time::SystemTime;

use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;

use super::entry::Entry;
use super::error::{PartlyDone, if_found, warn_if_failed};
use super::folder::{
    BACKUP_PREFIX, InitialMode, NameInFolder, create_file, is_same_file, is_temporary,
    list_members, open_member, open_subfolder, served_entry, stat,
};
use super::permissions::{Permissions, has_default_acl};
use super::remove::{PARTLY_DELETED, check_removable, remove_tree};
use super::root::Store;
use super::sidecars::Sidecars;
use super::upload::unique_time;
use super::walk::{Cursor, Step, Walk};

impl Store {
    /// Builds a copy of `from` under a temporary name, and then renames it to `to`.
    pub(super) fn copy_into_place(
        &self,
        from: NameInFolder,
        to: NameInFolder,
        mode: CopyMode,
    ) -> io::Result<()> {
        let overwrites_file = mode != CopyMode::ForMove && is_file(from)? && is_file(to)?;
        let replaced = if overwrites_file {
            Permissions::of(to.folder, to.name)?
        } else {
            None
        };
        let properties = raw_properties(from)?;

        let temporary_name = self.temporary_name();
        let copy = NameInFolder::new(to.folder, temporary_name.as_bytes());
        self.copy_tree(from, copy, mode, replaced)
            .and_then(|()| self.rename_into_place(copy, to, properties.as_deref()))
            .inspect_err(|_| warn_if_failed(remove_tree(copy.folder, copy.name)))
    }

    /// Renames `from` to `to`, and gives it `properties`. After an error that is not
    /// [`PartlyDone`], nothing has changed.
    pub(super) fn rename_into_place(
        &self,
        from: NameInFolder,
        to: NameInFolder,
        properties: Option<&[u8]>,
    ) -> io::Result<()> {
        let new = served_entry(from.folder, from.name)?.ok_or(io::ErrorKind::NotFound)?;
        let old = replaceable_entry(to)?;
        let has_pending_sidecar =
            self.write_pending_sidecar(to.folder, to.name, &new, properties)?;

        // Without a newer date, a client that asks by date would keep the version that it has.
        let needs_new_date = old.is_some_and(|old| !new.is_folder && !new.is_dated_after(&old));
        if needs_new_date {
            try_set_modified(from, unique_time());
        }
        let needs_backup = old.is_some_and(|old| old.is_folder || new.is_folder);
        let replaced = if needs_backup {
            self.replace_with_backup(from, to).map(Some)
        } else {
            replace_directly(from, to).map(|()| None)
        };
        let backup_name = match replaced {
            Ok(backup_name) => backup_name,
            Err(error) => {
                if needs_new_date {
                    try_set_modified(from, new.modified);
                }
                warn_if_failed(self.discard_pending_sidecar(to.folder, to.name, &new));
                return Err(error);
            }
        };

        self.sync_change(to.folder)?;
        if has_pending_sidecar {
            warn_if_failed(self.commit_pending_sidecar(to.folder, to.name, &new));
        }
        if let Some(backup_name) = backup_name {
            warn_if_failed(self.remove_backup(to.folder, &backup_name));
        }
        Ok(())
    }

    /// Moves `to` into a new backup folder, and renames `from` to `to`. Returns the name of the
    /// backup folder.
    ///
    /// One rename cannot replace a folder, or replace a file with a folder. If a crash comes
    /// between the two renames, a sweep restores the backup.
    fn replace_with_backup(&self, from: NameInFolder, to: NameInFolder) -> io::Result<String> {
        let backup_name = format!("{BACKUP_PREFIX}{}", hex::encode(rand::random::<[u8; 8]>()));
        rustix::fs::mkdirat(to.folder, &backup_name, Mode::RWXU)?;
        if let Err(error) = back_up_and_rename(from, to, &backup_name) {
            self.restore_backup(to.folder, backup_name.as_bytes())
                .map_err(PartlyDone::wrap(
                    "the destination is hidden until the server starts again",
                ))?;
            warn_if_failed(remove_tree(to.folder, backup_name.as_bytes()));
            return Err(error);
        }
        Ok(backup_name)
    }

    fn remove_backup(&self, folder: &OwnedFd, backup_name: &str) -> io::Result<()> {
        // It is renamed first, so that no sweep restores a backup that is half removed.
        let temporary_name = self.temporary_name();
        match rustix::fs::renameat(folder, backup_name, folder, &temporary_name) {
            Ok(()) => remove_tree(folder, temporary_name.as_bytes()),
            Err(_) => remove_tree(folder, backup_name.as_bytes()),
        }
    }

    /// If a file is copied over a file, `replaced` holds the permissions of the old one.
    pub(super) fn copy_tree(
        &self,
        from: NameInFolder,
        to: NameInFolder,
        mode: CopyMode,
        mut replaced: Option<Permissions>,
    ) -> io::Result<()> {
        let mut source = Walk::of(from.folder, from.name)?;
        let mut target = Cursor::at(to.folder)?;
        while let Some(step) = source.next()? {
            let name = match step {
                Step::Member(member) => member.name,
                Step::LeftFolder(_) => {
                    self.sync_folder(target.folder())?;
                    target.up()?;
                    continue;
                }
            };
            if is_temporary(&name) {
                continue;
            }
            let copy_name = if source.is_at_start() { to.name } else { &name };
            let original = NameInFolder::new(source.folder(), &name);
            let copy = NameInFolder::new(target.folder(), copy_name);
            let entry = served_entry(original.folder, original.name)?;

            if entry.is_some_and(|entry| entry.is_folder) {
                let created = copy_empty_folder(original, copy, mode)?;
                if mode != CopyMode::Shallow && source.enter_by_name(&name)? {
                    target.down(created)?;
                } else {
                    self.sync_folder(created)?;
                }
                continue;
            }
            if mode == CopyMode::ForMove && try_hard_link(original, copy) {
                continue;
            }
            if entry.is_some() {
                self.copy_file(original, copy, mode, replaced.take())?;
            } else if mode == CopyMode::ForMove {
                // It cannot be copied, so removing the source would lose it.
                return Err(io::ErrorKind::PermissionDenied.into());
            }
        }
        Ok(())
    }

    fn copy_file(
        &self,
        from: NameInFolder,
        to: NameInFolder,
        mode: CopyMode,
        replaced: Option<Permissions>,
    ) -> io::Result<()> {
        let Some(mut original) = if_found(open_member(from.folder, from.name))? else {
            return Ok(());
        };
        let original_permissions = permissions_for_copy(from, mode)?;
        let mut copy = create_file(to.folder, to.name, InitialMode::Private)?;
        io::copy(&mut original, &mut copy)?;
        copy.set_modified(unique_time())?;
        let permissions = match replaced {
            Some(replaced) => replaced.limited_to(&original_permissions),
            None => original_permissions,
        };
        permissions.apply_to(&copy)?;
        self.sync_file(copy)
    }
}

/// Returns the content of the sidecar of the file or folder at `location`.
pub(super) fn raw_properties(location: NameInFolder) -> io::Result<Option<Vec<u8>>> {
    let sidecars = Sidecars::open(location.folder)?;
    let entry = served_entry(location.folder, location.name)?;
    match (sidecars, entry) {
        (Some(sidecars), Some(entry)) => sidecars.raw_properties(location.name, &entry),
        _ => Ok(None),
    }
}

/// Returns what is at `location`, or an error if the server could not replace it.
fn replaceable_entry(location: NameInFolder) -> io::Result<Option<Entry>> {
    let Some(stat) = stat(location.folder, location.name)? else {
        return Ok(None);
    };
    let entry = Entry::from_stat(&stat).ok_or(io::ErrorKind::PermissionDenied)?;
    if entry.is_folder {
        check_removable(location.folder, location.name)?;
    }
    Ok(Some(entry))
}

fn back_up_and_rename(from: NameInFolder, to: NameInFolder, backup_name: &str) -> io::Result<()> {
    let backup = open_subfolder(to.folder, backup_name.as_bytes())?;
    match rustix::fs::renameat(to.folder, to.name, backup, to.name) {
        Ok(()) => rename(from, to),
        // overlayfs cannot rename a folder of a lower layer, so it has to be removed without a
        // backup. That is done only for our own copy, because only that is sure to be renamable.
        Err(Errno::XDEV) if is_temporary(from.name) => {
            remove_tree(to.folder, to.name).map_err(PartlyDone::wrap(PARTLY_DELETED))?;
            rename(from, to).map_err(PartlyDone::wrap("the destination was only deleted"))
        }
        Err(errno) => Err(errno.into()),
    }
}

fn replace_directly(from: NameInFolder, to: NameInFolder) -> io::Result<()> {
    // A rename between two hard links to one file does nothing.
    if are_hard_links(from, to)? {
        rustix::fs::unlinkat(from.folder, from.name, AtFlags::empty())?;
        return Ok(());
    }
    rename(from, to)
}

/// Whether these are two names of one file. Two spellings of one name do not count. A file system
/// that ignores letter case has those.
fn are_hard_links(one: NameInFolder, other: NameInFolder) -> io::Result<bool> {
    let one_file = stat(one.folder, one.name)?;
    let other_file = stat(other.folder, other.name)?;
    let (Some(one_file), Some(other_file)) = (one_file, other_file) else {
        return Ok(false);
    };
    if !is_same_file(&one_file, &other_file) || one_file.st_nlink < 2 {
        return Ok(false);
    }
    let one_folder = rustix::fs::fstat(one.folder)?;
    let other_folder = rustix::fs::fstat(other.folder)?;
    if !is_same_file(&one_folder, &other_folder) {
        return Ok(true);
    }
    let listed_names = list_members(one.folder)?
        .iter()
        .filter(|member| member.name == one.name || member.name == other.name)
        .count();
    Ok(listed_names == 2)
}

fn is_file(location: NameInFolder) -> io::Result<bool> {
    let entry = served_entry(location.folder, location.name)?;
    Ok(entry.is_some_and(|entry| !entry.is_folder))
}

/// A failure is ignored, because only a file's owner may set its time.
fn try_set_modified(location: NameInFolder, date: SystemTime) {
    if let Ok(file) = open_member(location.folder, location.name) {
        let _ = file.set_modified(date);
    }
}

fn rename(from: NameInFolder, to: NameInFolder) -> io::Result<()> {
    rustix::fs::renameat(from.folder, from.name, to.folder, to.name)?;
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum CopyMode {
    /// Copies a file, or a folder without its members.
    Shallow,
    /// Copies a folder's members too. Symbolic links, pipes and devices are left out.
    Deep,
    /// The source will be removed, so nothing may be left out. Hard links are made in place of
    /// copies where that is possible.
    ForMove,
}

/// Copies a folder without its members, and returns the new one.
fn copy_empty_folder(from: NameInFolder, to: NameInFolder, mode: CopyMode) -> io::Result<OwnedFd> {
    rustix::fs::mkdirat(to.folder, to.name, Mode::RWXU)?;
    let created = open_subfolder(to.folder, to.name)?;
    permissions_for_copy(from, mode)?.apply_to(&created)?;
    Ok(created)
}

fn try_hard_link(from: NameInFolder, to: NameInFolder) -> bool {
    rustix::fs::linkat(from.folder, from.name, to.folder, to.name, AtFlags::empty()).is_ok()
}

fn permissions_for_copy(original: NameInFolder, mode: CopyMode) -> io::Result<Permissions> {
    let permissions =
        Permissions::of(original.folder, original.name)?.ok_or(io::ErrorKind::NotFound)?;
    // If the original's folder has a default ACL and the original has no ACL, then someone removed
    // it on purpose. Its copy must not inherit one either.
    let may_inherit = mode != CopyMode::ForMove && !has_default_acl(original.folder);
    Ok(permissions.keep_inherited_acl(may_inherit))
}
