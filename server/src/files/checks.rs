//! Whether a change makes sense for what is at its paths.

use super::change::{Change, Depth, Destination, Found};
use super::error::FileError;
use super::request::FileRequest;

pub(super) fn check_fit(
    request: &FileRequest,
    change: &Change,
    found: &Found,
) -> Result<(), FileError> {
    let exists = found.at_path.is_some();
    // A file has no address that ends with a slash.
    let has_wrong_slash = request.names_folder && !found.is_folder();
    match change {
        Change::Write(_) if found.is_folder() || request.names_folder => {
            Err(FileError::WriteToFolder)
        }
        Change::Write(_) => Ok(()),
        // To a caller who may only create it, an existing folder is someone else's.
        Change::CreateFolder if exists => Ok(request.rights.require_write(&request.path)?),
        Change::CreateFolder => Ok(()),
        Change::Lock(_) | Change::RefreshLock { .. } if has_wrong_slash && !exists => Err(
            FileError::Conflict("no folder is there, and LOCK creates only files"),
        ),
        _ if has_wrong_slash => Err(FileError::NotFound),
        Change::Lock(_) | Change::RefreshLock { .. } | Change::Unlock { .. } => Ok(()),
        _ if !exists => Err(FileError::NotFound),
        Change::Delete(Depth::One) if found.is_folder() => Err(FileError::WrongDepth(
            "a folder is deleted with Depth: infinity, or with Depth: 0 if it is empty",
        )),
        Change::SetMode(_) if found.is_folder() => {
            Err(FileError::Conflict("only a file's mode can be set"))
        }
        Change::Delete(_) | Change::EditProperties(_) | Change::SetMode(_) => Ok(()),
        Change::Copy(to) => check_transfer(to, found, &[Depth::Zero, Depth::Infinity]),
        Change::Move(to) => check_transfer(to, found, &[Depth::Infinity]),
    }
}

fn check_transfer(
    to: &Destination,
    found: &Found,
    folder_depths: &[Depth],
) -> Result<(), FileError> {
    if found.is_folder() && !folder_depths.contains(&to.depth) {
        return Err(FileError::WrongDepth(
            "a folder is moved with Depth: infinity, and copied with that or with Depth: 0",
        ));
    }
    if found.at_destination.is_some() && !to.may_overwrite {
        return Err(FileError::PreconditionFailed(
            "the destination exists, and Overwrite is F",
        ));
    }
    let named = found.at_destination.or(found.at_path);
    if to.names_folder && named.is_some_and(|entry| !entry.is_folder) {
        return Err(FileError::Conflict(
            "the destination ends with a slash, but it would be a file",
        ));
    }
    Ok(())
}
