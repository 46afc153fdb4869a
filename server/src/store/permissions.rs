//! Gives a new file the owner, mode, ACL and extended attributes of another.
//!
//! Where the server cannot keep one of them, the new file is open to fewer people, and never to more.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use rustix::fs::{Gid, Mode, Stat, Uid, XattrFlags};
use rustix::io::Errno;

use super::read::open_member;
use super::{Entry, stat};

/// Linux keeps POSIX ACLs as extended attributes. The second is what a folder hands down.
const ACLS: [&[u8]; 2] = [b"system.posix_acl_access", b"system.posix_acl_default"];
/// These vouch for the old content.
const NOT_KEPT: [&[u8]; 3] = [b"security.capability", b"security.ima", b"security.evm"];

pub(super) struct Permissions {
    stat: Stat,
    /// `None` if the server may not read the file, and so cannot know its ACL.
    file: Option<File>,
    /// Whether the new file keeps the ACL that its folder handed down, unless this one has its own.
    inherits: bool,
}

impl Permissions {
    /// `None` if no file or folder has that name.
    pub(super) fn of(folder: impl AsFd, name: &[u8]) -> io::Result<Option<Self>> {
        let Some(stat) = stat(&folder, name)? else {
            return Ok(None);
        };
        if Entry::of(&stat).is_none() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let file = match open_member(&folder, name) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => None,
            opened => Some(opened?),
        };
        Ok(Some(Self {
            stat,
            file,
            inherits: false,
        }))
    }

    /// For a copy that replaces nothing.
    pub(super) fn inheriting(self, inherits: bool) -> Self {
        Self { inherits, ..self }
    }

    /// Takes from the group and from others what `other` does not give them.
    pub(super) fn within(mut self, other: &Self) -> Self {
        self.stat.st_mode &= other.stat.st_mode | !0o077;
        self
    }

    /// `new` should be private until now.
    pub(super) fn give_to(&self, new: impl AsFd) -> io::Result<()> {
        let owner = Some(Uid::from_raw(self.stat.st_uid));
        let group = Some(Gid::from_raw(self.stat.st_gid));
        // Only root may give a file away.
        let has_group = rustix::fs::fchown(&new, owner, group)
            .or_else(|_| rustix::fs::fchown(&new, None, group))
            .is_ok();
        let has_acl = self.give_attributes(&new, has_group)?;

        let old = self.stat.st_mode;
        let mut mode = match (has_acl, has_group) {
            (true, true) => old & 0o777,
            // The members of the old group now count as others.
            (true, false) => (old & 0o700) | (old & (old >> 3) & 0o007),
            // With an ACL, the group's bits are only a mask.
            (false, _) => old & 0o700,
        };
        if self.is_folder() {
            // The server has yet to fill it. Set-group-ID and the sticky bit stay.
            mode |= 0o700 | (old & 0o3000);
        }
        // Some file systems have no modes.
        let _ = rustix::fs::fchmod(&new, Mode::from_raw_mode(mode));
        Ok(())
    }

    /// Returns whether `new` now has the same ACL, which may be none.
    fn give_attributes(&self, new: impl AsFd, has_group: bool) -> io::Result<bool> {
        // What its folder handed down to it.
        if !self.inherits {
            for acl in &ACLS[..if self.is_folder() { 2 } else { 1 }] {
                let _ = rustix::fs::fremovexattr(&new, *acl);
            }
        }
        let Some(old) = &self.file else {
            return Ok(false);
        };
        let list = attribute_names(old)?;
        let names = list
            .split(|&byte| byte == 0)
            .filter(|name| !name.is_empty() && !NOT_KEPT.contains(name));
        let (acls, others): (Vec<&[u8]>, Vec<&[u8]>) = names.partition(|name| ACLS.contains(name));

        // First, because an ACL can take away the right to set them.
        for name in others {
            copy_attribute(old, &new, name)?;
        }
        for name in acls {
            if !has_group || !copy_attribute(old, &new, name)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn is_folder(&self) -> bool {
        Entry::of(&self.stat).is_some_and(|entry| entry.is_folder)
    }
}

pub(super) fn hands_down_acl(folder: impl AsFd) -> bool {
    let folder = open_member(folder, b".");
    !folder.is_ok_and(|folder| rustix::fs::fgetxattr_query(folder, ACLS[1]).is_err())
}

/// Each name ends with a NUL.
fn attribute_names(file: &File) -> io::Result<Vec<u8>> {
    let len = match rustix::fs::flistxattr_query(file) {
        Ok(0) | Err(Errno::NOTSUP | Errno::NOSYS) => return Ok(Vec::new()),
        len => len?,
    };
    let mut names = vec![0; len];
    let len = rustix::fs::flistxattr(file, &mut names[..])?;
    names.truncate(len);
    Ok(names)
}

/// Returns whether the server may set it there.
fn copy_attribute(old: &File, new: impl AsFd, name: &[u8]) -> io::Result<bool> {
    let copy = || {
        let mut value = vec![0; rustix::fs::fgetxattr_query(old, name)?];
        let len = rustix::fs::fgetxattr(old, name, &mut value[..])?;
        rustix::fs::fsetxattr(&new, name, &value[..len], XattrFlags::empty())
    };
    match copy() {
        Ok(()) => Ok(true),
        Err(Errno::PERM | Errno::ACCESS | Errno::NOTSUP | Errno::INVAL) => Ok(false),
        Err(other) => Err(other.into()),
    }
}
