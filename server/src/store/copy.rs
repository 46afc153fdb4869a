//! Builds a copy under a temporary name.

use std::io;

use rustix::fs::{AtFlags, Mode};

use super::permissions::{Permissions, hands_down_acl};
use super::read::open_member;
use super::upload::{create, unique_time};
use super::walk::{Cursor, Step, Walk};
use super::{Place, Store, is_temporary, present, served, subfolder};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Copying {
    /// A file, or a folder without its members.
    Shallow,
    /// Symbolic links, pipes and devices are left out.
    Deep,
    /// The source will be removed, so nothing may be left out. Hard links stand in for copies where they can.
    ToMove,
}

impl Store {
    /// `replaced` is the file that a copy of a file is going to replace.
    pub(super) fn copy_tree(
        &self,
        from: Place,
        to: Place,
        copying: Copying,
        mut replaced: Option<Permissions>,
    ) -> io::Result<()> {
        let mut source = Walk::of(from.folder, from.name)?;
        let mut target = Cursor::at(to.folder)?;
        while let Some(step) = source.next()? {
            let Step::Member { name, .. } = step else {
                self.sync_folder(target.folder())?;
                target.up()?;
                continue;
            };
            if is_temporary(&name) {
                continue;
            }
            let original = Place {
                folder: source.folder(),
                name: &name,
            };
            let copy = Place {
                folder: target.folder(),
                name: if source.is_at_start() { to.name } else { &name },
            };
            match served(original.folder, original.name)? {
                Some(entry) if entry.is_folder => {
                    let created = copy_folder(original, copy, copying)?;
                    if copying != Copying::Shallow && source.enter(&name)? {
                        target.down(created)?;
                    } else {
                        self.sync_folder(created)?;
                    }
                }
                _ if copying == Copying::ToMove && link(original, copy) => {}
                Some(_) => self.copy_file(original, copy, copying, replaced.take())?,
                None if copying == Copying::ToMove => {
                    return Err(io::ErrorKind::PermissionDenied.into());
                }
                None => {}
            }
        }
        Ok(())
    }

    fn copy_file(
        &self,
        from: Place,
        to: Place,
        copying: Copying,
        replaced: Option<Permissions>,
    ) -> io::Result<()> {
        let Some(mut original) = present(open_member(from.folder, from.name))? else {
            return Ok(());
        };
        let permissions = permissions(from, copying)?;
        let mut copy = create(to.folder, to.name, true)?;
        io::copy(&mut original, &mut copy)?;
        copy.set_modified(unique_time())?;
        replaced
            .map(|replaced| replaced.within(&permissions))
            .unwrap_or(permissions)
            .give_to(&copy)?;
        self.sync_file(copy)
    }
}

/// Returns the new, empty folder.
fn copy_folder(from: Place, to: Place, copying: Copying) -> io::Result<std::os::fd::OwnedFd> {
    rustix::fs::mkdirat(to.folder, to.name, Mode::RWXU)?;
    let created = subfolder(to.folder, to.name)?;
    permissions(from, copying)?.give_to(&created)?;
    Ok(created)
}

fn link(from: Place, to: Place) -> bool {
    rustix::fs::linkat(from.folder, from.name, to.folder, to.name, AtFlags::empty()).is_ok()
}

fn permissions(of: Place, copying: Copying) -> io::Result<Permissions> {
    let permissions = Permissions::of(of.folder, of.name)?.ok_or(io::ErrorKind::NotFound)?;
    // Where its own folder hands an ACL down, a file without one has had it taken away.
    Ok(permissions.inheriting(copying != Copying::ToMove && !hands_down_acl(of.folder)))
}
