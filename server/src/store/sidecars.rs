//! The files that hold dead properties, which are called sidecars.
//!
//! The sidecar of `a/b` is `a/.davkeep-props/b`. So properties move with their folder, and are
//! backed up with it.
//!
//! A copy or move cannot rename a file and its sidecar in one step. So it first writes a pending
//! sidecar, whose name holds the inode of the new file. That sidecar counts from the instant that
//! this inode has the file's name. An empty one means that the file has no properties.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use davkeep_disk::versioned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::entry::Entry;
use super::error::if_found;
use super::folder::{open_member, open_subfolder};
use super::names::{PENDING_SIDECAR_PREFIX, SIDECAR_FOLDER};

const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Property {
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// The whole element, with every namespace that it needs.
    pub(crate) xml: String,
}

/// The open folder of sidecars for the members of one folder.
pub(crate) struct Sidecars(OwnedFd);

#[derive(Serialize, Deserialize)]
struct Sidecar {
    properties: Vec<Property>,
}

impl Sidecars {
    /// Returns `None` if no member of `folder` has properties.
    pub(super) fn open(folder: &OwnedFd) -> io::Result<Option<Self>> {
        Ok(if_found(open_subfolder(folder, SIDECAR_FOLDER))?.map(Self))
    }

    pub(super) fn folder(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    pub(crate) fn properties(&self, name: &[u8], entry: &Entry) -> io::Result<Vec<Property>> {
        let Some(json) = self.raw_properties(name, entry)? else {
            return Ok(Vec::new());
        };
        match versioned::read::<Sidecar>(&json, FORMAT) {
            Ok(sidecar) => Ok(sidecar.properties),
            Err(error) => Err(io::Error::other(format!("the file of properties {error}"))),
        }
    }

    /// Returns the sidecar without parsing it. So a copy or move keeps even properties that this
    /// version cannot read.
    pub(super) fn raw_properties(&self, name: &[u8], entry: &Entry) -> io::Result<Option<Vec<u8>>> {
        match self.read(&pending_name(name, entry))? {
            Some(pending) if pending.is_empty() => Ok(None),
            Some(pending) => Ok(Some(pending)),
            None => self.read(name),
        }
    }

    fn read(&self, name: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let Some(mut file) = if_found(open_member(&self.0, name))? else {
            return Ok(None);
        };
        let mut json = Vec::new();
        file.read_to_end(&mut json)?;
        Ok(Some(json))
    }
}

/// Returns the content of a sidecar that holds `properties`.
pub(super) fn encode(properties: Vec<Property>) -> Vec<u8> {
    versioned::write(&Sidecar { properties }, FORMAT).into()
}

/// The name of the pending sidecar of `entry`, which is about to be called `name`.
pub(super) fn pending_name(name: &[u8], entry: &Entry) -> Vec<u8> {
    // The name is hashed, because it may already be as long as a name can be.
    let name_hash = hex::encode(&Sha256::digest(name)[..8]);
    format!("{PENDING_SIDECAR_PREFIX}{}-{name_hash}", entry.inode).into_bytes()
}

pub(super) fn is_pending(name: &[u8]) -> bool {
    name.starts_with(PENDING_SIDECAR_PREFIX.as_bytes())
}
