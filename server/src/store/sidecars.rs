//! The files that hold dead properties, which are called sidecars.
//!
//! The sidecar of `a/b` is `a/.davkeep-props/b`. So properties move with their folder, and are
//! backed up with it.
//!
//! A copy or move cannot rename a file and its sidecar in one step. So it first writes a pending
//! sidecar, whose name holds the inode of the new file. That sidecar counts from the instant that
//! this inode has the file's name. An empty one means that the file has no properties.
//!
//! The module `sidecars` describes how they are stored.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use davkeep_disk::versioned;
use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::entry::Entry;
use super::error::{PartlyDone, if_found};
use super::folder::{
    InitialMode, PENDING_SIDECAR_PREFIX, ROOT_SIDECAR, SIDECAR_FOLDER, list_members, open_member,
    open_subfolder, served_entry, stat,
};
use super::path::StorePath;
use super::root::Store;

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

impl Store {
    pub(crate) fn properties(&self, path: &StorePath, entry: &Entry) -> io::Result<Vec<Property>> {
        let (folder, name) = self.locate_properties(path)?;
        match Sidecars::open(&folder)? {
            Some(sidecars) => sidecars.properties(name, entry),
            None => Ok(Vec::new()),
        }
    }

    /// Returns `None` if no member of this folder has properties.
    pub(crate) fn sidecars(&self, folder: &StorePath) -> io::Result<Option<Sidecars>> {
        Sidecars::open(&self.open_folder(folder)?)
    }

    /// Returns the folder whose sidecars include that of `path`, and the name of that sidecar.
    pub(super) fn locate_properties<'a>(
        &self,
        path: &'a StorePath,
    ) -> io::Result<(OwnedFd, &'a [u8])> {
        if path.is_root() {
            Ok((self.open_folder(path)?, ROOT_SIDECAR))
        } else {
            self.open_parent(path)
        }
    }

    /// Writes the pending sidecar of `entry`, which is about to be called `name`. Returns whether
    /// one was needed.
    pub(super) fn write_pending_sidecar(
        &self,
        folder: &OwnedFd,
        name: &[u8],
        entry: &Entry,
        content: Option<&[u8]>,
    ) -> io::Result<bool> {
        self.recover_sidecar(folder, name)?;
        if content.is_none() && !has_sidecar(folder, name)? {
            return Ok(false);
        }
        let content = content.unwrap_or_default();
        self.write_sidecar(folder, &pending_name(name, entry), content)
            .map_err(PartlyDone::into_cause)?;
        Ok(true)
    }

    /// Removes the pending sidecar of `entry`, which could not be renamed to `name`.
    pub(super) fn discard_pending_sidecar(
        &self,
        folder: &OwnedFd,
        name: &[u8],
        entry: &Entry,
    ) -> io::Result<()> {
        self.remove_sidecar(folder, &pending_name(name, entry))
    }

    /// Makes the pending sidecar of `entry` its usual one, now that `entry` is called `name`.
    pub(super) fn commit_pending_sidecar(
        &self,
        folder: &OwnedFd,
        name: &[u8],
        entry: &Entry,
    ) -> io::Result<()> {
        let Some(sidecars) = Sidecars::open(folder)? else {
            return Ok(());
        };
        let pending_name = pending_name(name, entry);
        let Some(pending) = stat(sidecars.folder(), &pending_name)? else {
            return Ok(());
        };
        if pending.st_size == 0 {
            self.remove_sidecar(folder, name)?;
            self.remove_sidecar(folder, &pending_name)
        } else {
            rustix::fs::renameat(sidecars.folder(), &pending_name, sidecars.folder(), name)?;
            self.sync_folder(sidecars.folder())
        }
    }

    /// Commits a pending sidecar that a crash left behind. Call this before any change to the inode
    /// or the properties of `name`.
    pub(super) fn recover_sidecar(&self, folder: &OwnedFd, name: &[u8]) -> io::Result<()> {
        if Sidecars::open(folder)?.is_none() {
            return Ok(());
        }
        match served_entry(folder, name)? {
            Some(entry) => self.commit_pending_sidecar(folder, name, &entry),
            None => Ok(()),
        }
    }

    /// Commits or removes every pending sidecar. Nobody else may be working in `folder`.
    pub(super) fn recover_all_sidecars(&self, folder: &OwnedFd) -> io::Result<()> {
        let Some(sidecars) = Sidecars::open(folder)? else {
            return Ok(());
        };
        let mut pending = list_members(sidecars.folder())?;
        pending.retain(|sidecar| is_pending(&sidecar.name));
        if pending.is_empty() {
            return Ok(());
        }
        for member in list_members(folder)? {
            self.recover_sidecar(folder, &member.name)?;
        }
        // Any that are still pending belong to files that were never renamed into place.
        for sidecar in pending {
            self.remove_sidecar(folder, &sidecar.name)?;
        }
        Ok(())
    }

    /// Call this also before a name is first used. A file that another program removed may have
    /// left its sidecar, and the new file must not inherit that.
    pub(super) fn remove_sidecar(&self, folder: &OwnedFd, name: &[u8]) -> io::Result<()> {
        let Some(sidecars) = Sidecars::open(folder)? else {
            return Ok(());
        };
        let removed = rustix::fs::unlinkat(sidecars.folder(), name, AtFlags::empty());
        if if_found(removed)?.is_some() {
            self.sync_folder(sidecars.folder())?;
            let _guard = self.sidecar_lock.lock();
            remove_sidecar_folder_if_empty(folder);
        }
        Ok(())
    }

    pub(super) fn write_sidecar(
        &self,
        folder: &OwnedFd,
        name: &[u8],
        content: &[u8],
    ) -> io::Result<()> {
        let _guard = self.sidecar_lock.lock();
        match rustix::fs::mkdirat(folder, SIDECAR_FOLDER, Mode::from_raw_mode(0o777)) {
            Ok(()) => self.sync_folder(folder)?,
            Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno.into()),
        }
        let write = || -> io::Result<()> {
            let sidecars = open_subfolder(folder, SIDECAR_FOLDER)?;
            let mut upload = self.begin_upload(sidecars.try_clone()?, InitialMode::Umask)?;
            upload.write(content)?;
            self.commit_upload(upload, sidecars, name)?;
            Ok(())
        };
        write().inspect_err(|_| remove_sidecar_folder_if_empty(folder))
    }
}

fn has_sidecar(folder: &OwnedFd, name: &[u8]) -> io::Result<bool> {
    match Sidecars::open(folder)? {
        Some(sidecars) => Ok(stat(sidecars.folder(), name)?.is_some()),
        None => Ok(false),
    }
}

fn remove_sidecar_folder_if_empty(folder: &OwnedFd) {
    // This fails while other members have properties.
    let _ = rustix::fs::unlinkat(folder, SIDECAR_FOLDER, AtFlags::REMOVEDIR);
}
