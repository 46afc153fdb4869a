//! The changes that a client can ask for, and what each of them affects.

use std::time::Duration;

use super::content::Content;
use super::request::{FileError, FileRequest};
use crate::access::Rights;
use crate::config::Limits;
use crate::locks::{Lock, Scope};
use crate::store::{Entry, Property, StorePath};

/// A change to what is at the request's path.
pub(crate) enum Change {
    Write(Box<Content>),
    CreateFolder,
    /// With [`Depth::Zero`], a folder is deleted only if it is empty.
    Delete(Depth),
    Copy(Destination),
    Move(Destination),
    EditProperties(Vec<PropertyEdit>),
    SetMode(u32),
    /// It also creates an empty file, if nothing is there.
    Lock(NewLock),
    RefreshLock {
        token: String,
        timeout: Duration,
    },
    Unlock {
        token: String,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    Zero,
    One,
    Infinity,
}

pub(crate) struct Destination {
    pub(crate) path: StorePath,
    /// The client wrote it with a final slash.
    pub(crate) names_folder: bool,
    pub(crate) may_overwrite: bool,
    pub(crate) depth: Depth,
}

pub(crate) struct NewLock {
    /// The `owner` element, as the client sent it.
    pub(crate) owner: String,
    pub(crate) shared: bool,
    pub(crate) deep: bool,
    pub(crate) timeout: Duration,
}

/// What was there before a change.
#[derive(Clone, Copy)]
pub(crate) struct Found {
    pub(crate) at_path: Option<Entry>,
    pub(crate) at_destination: Option<Entry>,
}

pub(crate) struct Outcome {
    pub(crate) before: Found,
    /// The file that a write made.
    pub(crate) written: Option<Entry>,
    /// The lock that was granted or refreshed.
    pub(crate) lock: Option<Lock>,
    /// About an Ignition config that was put in place.
    pub(crate) warnings: Vec<String>,
}

impl Change {
    /// It depends on paths alone, so a refusal tells nothing about what is there.
    pub(super) fn authorize(&self, rights: &Rights, path: &StorePath) -> Result<(), FileError> {
        match self {
            Self::Copy(_) => rights.require_read(path)?,
            Self::CreateFolder => rights.require_create_folder(path)?,
            _ => rights.require_write(path)?,
        }
        if let Some(destination) = self.destination() {
            rights.require_write(&destination.path)?;
            if destination.path.overlaps(path) {
                return Err(FileError::Overlap);
            }
        }
        Ok(())
    }

    pub(super) fn destination(&self) -> Option<&Destination> {
        match self {
            Self::Copy(destination) | Self::Move(destination) => Some(destination),
            _ => None,
        }
    }

    /// The paths that it reads or changes.
    pub(super) fn paths(&self, path: &StorePath) -> Vec<StorePath> {
        let mut paths = vec![path.clone()];
        paths.extend(self.destination().map(|to| to.path.clone()));
        paths
    }

    /// What it changes, and so which WebDAV locks it must respect.
    pub(super) fn affected<'a>(
        &'a self,
        path: &'a StorePath,
        found: &Found,
    ) -> Vec<(&'a StorePath, Scope)> {
        let exists = found.at_path.is_some();
        match self {
            Self::Write(_) if exists => vec![(path, Scope::Resource)],
            Self::EditProperties(_) | Self::SetMode(_) => vec![(path, Scope::Resource)],
            Self::CreateFolder | Self::Lock(_) if exists => Vec::new(),
            Self::Write(_) | Self::CreateFolder | Self::Lock(_) | Self::Delete(_) => {
                vec![(path, Scope::Name)]
            }
            Self::Copy(to) => vec![(&to.path, Scope::Name)],
            Self::Move(to) => vec![(&to.path, Scope::Name), (path, Scope::Name)],
            Self::RefreshLock { .. } | Self::Unlock { .. } => Vec::new(),
        }
    }
}

impl Found {
    pub(crate) fn is_folder(&self) -> bool {
        self.at_path.is_some_and(|entry| entry.is_folder)
    }
}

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

pub(crate) enum PropertyEdit {
    Set(Property),
    Remove { namespace: String, name: String },
}

/// Makes the edits in order. Edits that only remove are allowed even beyond the limits.
pub(super) fn apply(
    mut properties: Vec<Property>,
    edits: Vec<PropertyEdit>,
    limits: &Limits,
) -> Result<Vec<Property>, FileError> {
    let mut has_set = false;
    for edit in edits {
        match edit {
            PropertyEdit::Set(new) => {
                remove(&mut properties, &new.namespace, &new.name);
                properties.push(new);
                has_set = true;
            }
            PropertyEdit::Remove { namespace, name } => remove(&mut properties, &namespace, &name),
        }
    }
    let size: usize = properties.iter().map(|property| property.xml.len()).sum();
    let is_too_much =
        properties.len() > limits.properties_per_resource || size as u64 > limits.property_size.0;
    if has_set && is_too_much {
        return Err(FileError::TooManyProperties);
    }
    Ok(properties)
}

fn remove(properties: &mut Vec<Property>, namespace: &str, name: &str) {
    properties.retain(|property| property.namespace != namespace || property.name != name);
}
