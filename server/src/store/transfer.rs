//! Copies and moves. What they replace stays until its successor is whole.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::Mode;

use super::read::open_member;
use super::tree::{erase, is_folder};
use super::upload::{create_like, unique_time};
use super::{Entry, Store, StorePath, TEMPORARY, members, stat, subfolder};

impl Store {
    /// Copies a file, or a folder with or without its members.
    pub(crate) fn copy(&self, from: &StorePath, to: &StorePath, with_members: bool) -> io::Result<()> {
        let ((source, name), (target, _)) = (self.parent(from)?, self.parent(to)?);
        let (properties, staged) = (self.properties(from)?, self.temporary_name());
        let copied = self.copy_member((&source, name), (&target, staged.as_bytes()), with_members);
        let placed = copied.and_then(|()| self.put_in_place(&target, staged.as_bytes(), to));
        placed.and(erase(&target, staged.as_bytes()))?;
        self.set_properties(to, properties)
    }

    pub(crate) fn rename(&self, from: &StorePath, to: &StorePath) -> io::Result<()> {
        let ((source, name), properties) = (self.parent(from)?, self.properties(from)?);
        if let (Some(new), Some(old)) = (self.entry(from)?, self.entry(to)?)
            && !new.is_folder
            && new.modified <= old.modified
        {
            // Or a client that asks by date would keep what it has. Only a file's owner may set its time.
            let _ = open_member(&source, name).and_then(|file| file.set_modified(unique_time()));
        }
        match self.put_in_place(&source, name, to) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                // A copy leaves links and pipes out, and removing the source would then destroy them.
                if !is_all_served(&source, name)? {
                    return Err(io::ErrorKind::PermissionDenied.into());
                }
                return self.copy(from, to, true).and_then(|()| self.remove(from));
            }
            placed => placed?,
        }
        self.set_properties(to, properties)?;
        self.forget_properties(&source, name)?;
        self.sync(&source)
    }

    /// File over file is one step. A rename cannot replace a folder, so that steps aside first.
    fn put_in_place(&self, source: &OwnedFd, name: &[u8], to: &StorePath) -> io::Result<()> {
        let (target, new_name) = self.parent(to)?;
        let old =
            stat(&target, new_name)?.map(|old| Entry::of(&old).ok_or(io::ErrorKind::PermissionDenied)).transpose()?;
        let moves_folder = is_folder(source, name)?;
        if !old.is_some_and(|old| old.is_folder || moves_folder) {
            rustix::fs::renameat(source, name, &target, new_name)?;
            return self.sync(&target);
        }
        let aside = self.temporary_name();
        rustix::fs::renameat(&target, new_name, &target, &aside)?;
        if let Err(error) = rustix::fs::renameat(source, name, &target, new_name) {
            rustix::fs::renameat(&target, &aside, &target, new_name)?;
            return Err(error.into());
        }
        self.sync(&target)?;
        if let Err(error) = erase(&target, aside.as_bytes()) {
            tracing::warn!("cannot remove all that {to} held before; the next start tries again: {error}");
        }
        Ok(())
    }

    fn copy_member(&self, from: (&OwnedFd, &[u8]), to: (&OwnedFd, &[u8]), with_members: bool) -> io::Result<()> {
        let Some(original) = stat(from.0, from.1)? else { return Ok(()) };
        match Entry::of(&original) {
            None => Ok(()),
            Some(entry) if !entry.is_folder => {
                let mut copy = create_like(to.0, to.1, Some(&original))?;
                io::copy(&mut open_member(from.0, from.1)?, &mut copy)?;
                copy.set_modified(unique_time())?;
                self.sync(copy)
            }
            Some(_) => {
                rustix::fs::mkdirat(to.0, to.1, Mode::from_raw_mode(original.st_mode & 0o777) | Mode::RWXU)?;
                let (source, target) = (subfolder(from.0, from.1)?, subfolder(to.0, to.1)?);
                for (name, _) in if with_members { members(&source)? } else { Vec::new() } {
                    if !name.starts_with(TEMPORARY.as_bytes()) {
                        self.copy_member((&source, &name), (&target, &name), true)?;
                    }
                }
                self.sync(target)
            }
        }
    }
}

fn is_all_served(folder: &OwnedFd, name: &[u8]) -> io::Result<bool> {
    let Some(entry) = stat(folder, name)?.as_ref().and_then(Entry::of) else { return Ok(false) };
    if !entry.is_folder {
        return Ok(true);
    }
    let below = subfolder(folder, name)?;
    members(&below)?.iter().try_fold(true, |so_far, (member, _)| Ok(so_far && is_all_served(&below, member)?))
}
