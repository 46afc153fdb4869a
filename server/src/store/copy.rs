//! Builds a copy under a temporary name.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, Mode};

use super::clock::unique_time;
use super::error::if_found;
use super::folder::{
    InitialMode, Location, create_file, open_member, open_subfolder, served_entry,
};
use super::names::is_temporary;
use super::permissions::{Permissions, has_default_acl};
use super::root::Store;
use super::walk::{Cursor, Step, Walk};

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

impl Store {
    /// If a file is copied over a file, `replaced` holds the permissions of the old one.
    pub(super) fn copy_tree(
        &self,
        from: Location,
        to: Location,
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
            let original = Location::new(source.folder(), &name);
            let copy = Location::new(target.folder(), copy_name);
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
        from: Location,
        to: Location,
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

/// Copies a folder without its members, and returns the new one.
fn copy_empty_folder(from: Location, to: Location, mode: CopyMode) -> io::Result<OwnedFd> {
    rustix::fs::mkdirat(to.folder, to.name, Mode::RWXU)?;
    let created = open_subfolder(to.folder, to.name)?;
    permissions_for_copy(from, mode)?.apply_to(&created)?;
    Ok(created)
}

fn try_hard_link(from: Location, to: Location) -> bool {
    rustix::fs::linkat(from.folder, from.name, to.folder, to.name, AtFlags::empty()).is_ok()
}

fn permissions_for_copy(original: Location, mode: CopyMode) -> io::Result<Permissions> {
    let permissions =
        Permissions::of(original.folder, original.name)?.ok_or(io::ErrorKind::NotFound)?;
    // If the original's folder has a default ACL and the original has no ACL, then someone removed
    // it on purpose. Its copy must not inherit one either.
    let may_inherit = mode != CopyMode::ForMove && !has_default_acl(original.folder);
    Ok(permissions.keep_inherited_acl(may_inherit))
}
