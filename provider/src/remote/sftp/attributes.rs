//! Reading and changing SFTP's file attributes.

use russh_sftp::protocol::FileAttributes;

use crate::remote::backend::Ownership;

/// The bits of a mode that give access to users other than the owner.
pub(super) const GROUP_AND_OTHERS: u32 = 0o077;

const TYPE_BITS: u32 = 0o170_000;
const UNKNOWN_TYPE: u32 = 0;
const DIRECTORY: u32 = 0o040_000;
const REGULAR_FILE: u32 = 0o100_000;
const SYMBOLIC_LINK: u32 = 0o120_000;

pub(super) fn is_directory(attributes: &FileAttributes) -> bool {
    file_type(attributes) == DIRECTORY
}

pub(super) fn is_symbolic_link(attributes: &FileAttributes) -> bool {
    file_type(attributes) == SYMBOLIC_LINK
}

/// A file counts as regular if the host does not give its type.
pub(super) fn is_regular_file(attributes: &FileAttributes) -> bool {
    matches!(file_type(attributes), UNKNOWN_TYPE | REGULAR_FILE)
}

pub(super) fn ownership(attributes: &FileAttributes) -> Ownership {
    Ownership {
        mode: attributes.permissions.map(|mode| mode & 0o7777),
        uid: attributes.uid,
        gid: attributes.gid,
    }
}

pub(super) fn chmod(mode: u32) -> FileAttributes {
    FileAttributes {
        permissions: Some(mode),
        ..Default::default()
    }
}

/// The requests that turn `current` into `wanted`, in order.
///
/// No step gives access to someone who has none either before or after the whole change.
pub(super) fn changes(current: &FileAttributes, wanted: Ownership) -> Vec<FileAttributes> {
    let current = ownership(current);
    let mode = wanted.mode.or(current.mode);
    let uid = wanted.uid.or(current.uid);
    let gid = wanted.gid.or(current.gid);
    let changes_owner = uid != current.uid || gid != current.gid;

    let mut changes = Vec::new();
    if changes_owner {
        // Access that is to be taken away goes first, so that the new group never has it.
        if let Some(old_mode) = current.mode
            && let Some(new_mode) = mode
            && old_mode & !new_mode & GROUP_AND_OTHERS != 0
        {
            changes.push(chmod(old_mode & new_mode));
        }
        changes.push(FileAttributes {
            uid,
            gid,
            ..Default::default()
        });
    }
    // The mode is set last, because a change of owner clears the set-id bits.
    if changes_owner || mode != current.mode {
        changes.extend(mode.map(chmod));
    }
    changes
}

fn file_type(attributes: &FileAttributes) -> u32 {
    attributes.permissions.unwrap_or_default() & TYPE_BITS
}
