//! Gives a new file the owner, mode, ACL and extended attributes of another.
//!
//! If the server cannot keep one of them, the new file is open to fewer people, and never to more.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use rustix::fs::{Gid, Mode, RawMode, Stat, Uid, XattrFlags};
use rustix::io::Errno;

use super::entry::Entry;
use super::folder::{open_member, stat};

/// The mode of a file that only its owner may open.
pub(crate) const PRIVATE: u32 = 0o600;
pub(crate) const GROUP_AND_OTHERS: u32 = 0o077;

/// Linux keeps POSIX ACLs as extended attributes.
const ACCESS_ACL: &[u8] = b"system.posix_acl_access";
/// The ACL that a folder's new members inherit.
const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";
/// These are valid only for the old content, so they are not copied.
const CONTENT_ATTRIBUTES: [&[u8]; 3] = [b"security.capability", b"security.ima", b"security.evm"];

pub(super) struct Permissions {
    stat: Stat,
    /// This is `None` if the server may not read the file, and so cannot know its ACL.
    file: Option<File>,
    /// Whether the new file keeps the ACL that it inherited from its folder. An ACL on the old
    /// file still replaces it.
    keeps_inherited_acl: bool,
    /// Whether the old file's ACL is left behind.
    drops_acl: bool,
}

impl Permissions {
    /// Returns `None` if nothing has that name.
    pub(super) fn of(folder: impl AsFd, name: &[u8]) -> io::Result<Option<Self>> {
        let Some(stat) = stat(&folder, name)? else {
            return Ok(None);
        };
        if Entry::from_stat(&stat).is_none() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let file = match open_member(&folder, name) {
            Ok(file) => Some(file),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => None,
            Err(error) => return Err(error),
        };
        Ok(Some(Self {
            stat,
            file,
            keeps_inherited_acl: false,
            drops_acl: false,
        }))
    }

    /// This is for a copy that replaces nothing.
    pub(super) fn keep_inherited_acl(mut self, keep: bool) -> Self {
        self.keeps_inherited_acl = keep;
        self
    }

    /// Takes from the group and from others what `limit` does not give them.
    pub(super) fn limited_to(mut self, limit: &Self) -> Self {
        self.stat.st_mode &= limit.stat.st_mode | !0o077;
        self
    }

    /// Puts `mode` in place of the old one. An ACL brings its own mode with it, so it is dropped
    /// if that would open the new file further, even for a moment.
    pub(super) fn with_mode(mut self, mode: u32) -> Self {
        let mode = mode as RawMode;
        self.drops_acl = self.stat.st_mode & !mode & 0o077 != 0;
        self.stat.st_mode = (self.stat.st_mode & !0o7777) | mode;
        self
    }

    /// `new` should have been private until now.
    pub(super) fn apply_to(&self, new: impl AsFd) -> io::Result<()> {
        let owner = Some(Uid::from_raw(self.stat.st_uid));
        let group = Some(Gid::from_raw(self.stat.st_gid));
        // Only root may change a file's owner, but the group alone may still be possible.
        let has_same_group = rustix::fs::fchown(&new, owner, group).is_ok()
            || rustix::fs::fchown(&new, None, group).is_ok();
        let has_same_acl = self.copy_attributes(&new, has_same_group)?;

        let old_mode = self.stat.st_mode;
        let mut mode = if !has_same_acl {
            // With an ACL, the group's bits were only a mask. So only the owner's bits are safe.
            old_mode & 0o700
        } else if !has_same_group {
            // The members of the old group now count as others. So others get only what both had.
            let others = old_mode & (old_mode >> 3) & 0o007;
            (old_mode & 0o700) | others
        } else {
            old_mode & 0o777
        };
        if self.is_folder() {
            // The server still has to fill the folder. Set-group-ID and the sticky bit are kept.
            mode |= 0o700 | (old_mode & 0o3000);
        }
        // Some file systems have no modes.
        let _ = rustix::fs::fchmod(&new, Mode::from_raw_mode(mode));
        Ok(())
    }

    /// Returns whether `new` now has the same ACL, which may be none.
    fn copy_attributes(&self, new: impl AsFd, has_same_group: bool) -> io::Result<bool> {
        if !self.keeps_inherited_acl {
            let _ = rustix::fs::fremovexattr(&new, ACCESS_ACL);
            if self.is_folder() {
                let _ = rustix::fs::fremovexattr(&new, DEFAULT_ACL);
            }
        }
        let Some(old) = &self.file else {
            return Ok(false);
        };
        let names = attribute_names(old)?;
        let (acls, others): (Vec<&[u8]>, Vec<&[u8]>) = names
            .split(|&byte| byte == 0)
            .filter(|name| !name.is_empty() && !CONTENT_ATTRIBUTES.contains(name))
            .partition(|&name| name == ACCESS_ACL || name == DEFAULT_ACL);

        // These come first, because an ACL can take away the right to set them.
        for name in others {
            copy_attribute(old, &new, name)?;
        }
        if self.drops_acl {
            return Ok(true);
        }
        for name in acls {
            if !has_same_group || !copy_attribute(old, &new, name)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn is_folder(&self) -> bool {
        Entry::from_stat(&self.stat).is_some_and(|entry| entry.is_folder)
    }
}

pub(super) fn chmod(file: &File, mode: u32) -> io::Result<()> {
    file.set_permissions(std::fs::Permissions::from_mode(mode))
}

/// A mode that opens a file without an ACL to nobody whom `file` keeps out.
pub(crate) fn mode_without_acl(file: &File) -> io::Result<u32> {
    let has_acl = rustix::fs::fgetxattr_query(file, ACCESS_ACL).is_ok();
    Ok(file.metadata()?.mode() & if has_acl { 0o700 } else { 0o777 })
}

/// A folder that cannot be opened is assumed to have one. That opens a copy to fewer people.
pub(super) fn has_default_acl(folder: impl AsFd) -> bool {
    match open_member(folder, b".") {
        Ok(folder) => rustix::fs::fgetxattr_query(folder, DEFAULT_ACL).is_ok(),
        Err(_) => true,
    }
}

/// Each name ends with a NUL.
fn attribute_names(file: &File) -> io::Result<Vec<u8>> {
    let capacity = match rustix::fs::flistxattr_query(file) {
        Ok(0) | Err(Errno::NOTSUP | Errno::NOSYS) => return Ok(Vec::new()),
        Ok(capacity) => capacity,
        Err(errno) => return Err(errno.into()),
    };
    let mut names = vec![0; capacity];
    let len = rustix::fs::flistxattr(file, &mut names[..])?;
    names.truncate(len);
    Ok(names)
}

/// Returns false if the server may not set this attribute on `new`.
fn copy_attribute(old: &File, new: impl AsFd, name: &[u8]) -> io::Result<bool> {
    let copy = || {
        let mut value = vec![0; rustix::fs::fgetxattr_query(old, name)?];
        let len = rustix::fs::fgetxattr(old, name, &mut value[..])?;
        rustix::fs::fsetxattr(&new, name, &value[..len], XattrFlags::empty())
    };
    match copy() {
        Ok(()) => Ok(true),
        Err(Errno::PERM | Errno::ACCESS | Errno::NOTSUP | Errno::INVAL) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}
