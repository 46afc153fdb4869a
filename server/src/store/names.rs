//! The names of the store's own files. No client can see or use them.

/// Every name here is this one, followed by a hyphen and more.
const RESERVED: &[u8] = b".davkeep";

pub(super) const TEMPORARY_PREFIX: &str = ".davkeep-tmp-";
/// Starts the name of a temporary folder that holds what a copy or move is replacing. The replaced
/// file or folder keeps its own name in there.
pub(super) const BACKUP_PREFIX: &str = ".davkeep-aside-";
/// The folder that holds the properties of the files and folders beside it.
pub(super) const SIDECAR_FOLDER: &[u8] = b".davkeep-props";
/// The root has no folder above it, so its sidecar is among those of its members.
pub(super) const ROOT_SIDECAR: &[u8] = b".davkeep-root";
/// Starts the name of a sidecar whose file is about to be copied or moved into place.
pub(super) const PENDING_SIDECAR_PREFIX: &str = ".davkeep-next-";

/// Letter case is ignored, because some file systems ignore it.
pub(super) fn is_reserved(name: &[u8]) -> bool {
    let Some((start, rest)) = name.split_at_checked(RESERVED.len()) else {
        return false;
    };
    start.eq_ignore_ascii_case(RESERVED) && matches!(rest, [] | [b'-', ..])
}

pub(super) fn is_temporary(name: &[u8]) -> bool {
    name.starts_with(TEMPORARY_PREFIX.as_bytes()) || is_backup(name)
}

pub(super) fn is_backup(name: &[u8]) -> bool {
    name.starts_with(BACKUP_PREFIX.as_bytes())
}
