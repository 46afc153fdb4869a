//! The changes that a client can ask for, and what each of them affects.

use std::time::Duration;

use super::content::Content;
use super::error::FileError;
use super::properties::PropertyEdit;
use crate::access::Rights;
use crate::locks::{Lock, Scope};
use crate::store::{Entry, StorePath};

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
