//! Dead properties. Those of `a/b` are in `a/.davkeep-props/b`, so they move with their folder and get backed up with it.
//!
//! A copy or move cannot rename a file and its properties in one step. So it first stores the properties under a name
//! that holds the inode of the arriving file. They count from the instant that this inode has the file's name.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::sync::PoisonError;

use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::read::open_member;
use super::{Entry, PartlyDone, Store, StorePath, members, present, served, stat, subfolder};

pub(super) const SIDECARS: &[u8] = b".davkeep-props";
/// The root has no folder above it, so its properties are among its members'.
const ROOT: &[u8] = b".davkeep-root";
/// Starts the name of properties that were sent ahead. An empty file stands for no properties.
const AHEAD: &str = ".davkeep-next-";
const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Property {
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// The whole element, with every namespace that it needs.
    pub(crate) xml: String,
}

#[derive(Serialize, Deserialize)]
struct Sidecar {
    format: u32,
    properties: Vec<Property>,
}

/// The properties of one folder's members.
pub(crate) struct Sidecars(OwnedFd);

impl Store {
    pub(crate) fn properties(&self, path: &StorePath, entry: &Entry) -> io::Result<Vec<Property>> {
        let (folder, name) = self.holder(path)?;
        Sidecars::of(&folder)?.map_or(Ok(Vec::new()), |sidecars| sidecars.properties(name, entry))
    }

    /// `None` if no member of this folder has properties.
    pub(crate) fn sidecars(&self, folder: &StorePath) -> io::Result<Option<Sidecars>> {
        Sidecars::of(&self.folder(folder)?)
    }

    /// Replaces all of them in one step.
    pub(crate) fn set_properties(
        &self,
        path: &StorePath,
        properties: Vec<Property>,
    ) -> io::Result<()> {
        let (folder, name) = self.holder(path)?;
        self.settle_properties(&folder, name)?;
        if properties.is_empty() {
            return self.forget_properties(&folder, name);
        }
        self.write_sidecar(
            &folder,
            name,
            &serde_json::to_vec(&Sidecar {
                format: FORMAT,
                properties,
            })?,
        )
    }

    /// Stores the properties of `arriving`, which is about to get `name`. Returns whether anything had to be stored.
    pub(super) fn send_properties_ahead(
        &self,
        folder: &OwnedFd,
        name: &[u8],
        arriving: &Entry,
        stored: Option<&[u8]>,
    ) -> io::Result<bool> {
        self.settle_properties(folder, name)?;
        if stored.is_none()
            && Sidecars::of(folder)?
                .map(|sidecars| stat(&sidecars.0, name))
                .transpose()?
                .flatten()
                .is_none()
        {
            return Ok(false);
        }
        let written = self.write_sidecar(
            folder,
            &ahead_name(name, arriving),
            stored.unwrap_or_default(),
        );
        written.map(|()| true).map_err(PartlyDone::cause_alone)
    }

    /// Removes properties that were sent ahead of a file that did not arrive.
    pub(super) fn recall_properties(
        &self,
        folder: &OwnedFd,
        name: &[u8],
        arriving: &Entry,
    ) -> io::Result<()> {
        self.forget_properties(folder, &ahead_name(name, arriving))
    }

    /// Gives properties that were sent ahead of `arrived` their usual name.
    pub(super) fn receive_properties(
        &self,
        folder: &OwnedFd,
        name: &[u8],
        arrived: &Entry,
    ) -> io::Result<()> {
        let Some(Sidecars(sidecars)) = Sidecars::of(folder)? else {
            return Ok(());
        };
        let ahead = ahead_name(name, arrived);
        match stat(&sidecars, &ahead)? {
            None => Ok(()),
            Some(file) if file.st_size == 0 => {
                self.forget_properties(folder, name)?;
                self.forget_properties(folder, &ahead)
            }
            Some(_) => {
                rustix::fs::renameat(&sidecars, &ahead, &sidecars, name)?;
                self.sync_folder(&sidecars)
            }
        }
    }

    /// Finishes what a crash cut short. It must come before any change to the inode or the properties of `name`.
    pub(super) fn settle_properties(&self, folder: &OwnedFd, name: &[u8]) -> io::Result<()> {
        if Sidecars::of(folder)?.is_none() {
            return Ok(());
        }
        served(folder, name)?.map_or(Ok(()), |entry| {
            self.receive_properties(folder, name, &entry)
        })
    }

    /// [`settle_properties`](Self::settle_properties) for every member. Nobody else may be working in `folder`.
    pub(super) fn settle_all_properties(&self, folder: &OwnedFd) -> io::Result<()> {
        let Some(Sidecars(sidecars)) = Sidecars::of(folder)? else {
            return Ok(());
        };
        let mut ahead = members(&sidecars)?;
        ahead.retain(|(name, _)| name.starts_with(AHEAD.as_bytes()));
        if ahead.is_empty() {
            return Ok(());
        }
        members(folder)?
            .iter()
            .try_for_each(|(name, _)| self.settle_properties(folder, name))?;
        // The files of the rest never arrived.
        ahead
            .iter()
            .try_for_each(|(name, _)| self.forget_properties(folder, name))
    }

    /// Also called before a name is first used, which must not inherit from a file that was removed on disk.
    pub(super) fn forget_properties(&self, folder: &OwnedFd, name: &[u8]) -> io::Result<()> {
        let Some(Sidecars(sidecars)) = Sidecars::of(folder)? else {
            return Ok(());
        };
        if present(
            rustix::fs::unlinkat(&sidecars, name, AtFlags::empty()).map_err(io::Error::from),
        )?
        .is_some()
        {
            self.sync_folder(&sidecars)?;
            let _alone = self
                .properties
                .lock()
                .unwrap_or_else(PoisonError::into_inner);
            remove_if_empty(folder);
        }
        Ok(())
    }

    fn write_sidecar(&self, folder: &OwnedFd, name: &[u8], content: &[u8]) -> io::Result<()> {
        let _alone = self
            .properties
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        match rustix::fs::mkdirat(folder, SIDECARS, Mode::from_raw_mode(0o777)) {
            Ok(()) => self.sync_folder(folder)?,
            Err(Errno::EXIST) => {}
            Err(other) => return Err(other.into()),
        }
        let write = || {
            let sidecars = subfolder(folder, SIDECARS)?;
            let mut upload = self.begin_in(sidecars.try_clone()?, false)?;
            upload.write(content)?;
            self.commit_in(upload, sidecars, name).map(drop)
        };
        write().inspect_err(|_| remove_if_empty(folder))
    }

    fn holder<'a>(&self, path: &'a StorePath) -> io::Result<(OwnedFd, &'a [u8])> {
        if path.is_root() {
            Ok((self.folder(path)?, ROOT))
        } else {
            self.parent(path)
        }
    }
}

impl Sidecars {
    pub(super) fn of(folder: &OwnedFd) -> io::Result<Option<Self>> {
        Ok(present(subfolder(folder, SIDECARS))?.map(Self))
    }

    pub(crate) fn properties(&self, name: &[u8], entry: &Entry) -> io::Result<Vec<Property>> {
        let Some(json) = self.stored(name, entry)? else {
            return Ok(Vec::new());
        };
        match serde_json::from_slice(&json) {
            Ok(Sidecar {
                format: FORMAT,
                properties,
            }) => Ok(properties),
            _ => Err(io::Error::other(
                "the file of properties is damaged, or from a newer davkeep",
            )),
        }
    }

    /// The bytes as they are, so that a file takes along even properties that we cannot read.
    pub(super) fn stored(&self, name: &[u8], entry: &Entry) -> io::Result<Option<Vec<u8>>> {
        match self.read(&ahead_name(name, entry))? {
            Some(ahead) => Ok(Some(ahead).filter(|json| !json.is_empty())),
            None => self.read(name),
        }
    }

    fn read(&self, name: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let Some(mut file) = present(open_member(&self.0, name))? else {
            return Ok(None);
        };
        let mut json = Vec::new();
        file.read_to_end(&mut json)?;
        Ok(Some(json))
    }
}

/// The file's name is hashed, because it may be as long as a name can be.
fn ahead_name(name: &[u8], entry: &Entry) -> Vec<u8> {
    format!(
        "{AHEAD}{}-{}",
        entry.inode,
        hex::encode(&Sha256::digest(name)[..8])
    )
    .into_bytes()
}

fn remove_if_empty(folder: &OwnedFd) {
    // It fails while other members have properties.
    let _ = rustix::fs::unlinkat(folder, SIDECARS, AtFlags::REMOVEDIR);
}
