//! Dead properties. Those of `a/b` are in `a/.davkeep-props/b`, so they move with their folder and get backed up with it.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::sync::PoisonError;

use rustix::fs::{AtFlags, Mode};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::read::open_member;
use super::{Store, StorePath, present, subfolder};

pub(super) const SIDECARS: &[u8] = b".davkeep-props";
/// The root has no folder above it, so its properties are among its members'.
const ROOT: &[u8] = b".davkeep-root";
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

impl Store {
    pub(crate) fn properties(&self, path: &StorePath) -> io::Result<Vec<Property>> {
        let (folder, name) = self.holder(path)?;
        let Some(mut file) = present(subfolder(folder, SIDECARS).and_then(|it| open_member(it, name)))? else {
            return Ok(Vec::new());
        };
        let mut json = Vec::new();
        file.read_to_end(&mut json)?;
        match serde_json::from_slice(&json) {
            Ok(Sidecar { format: FORMAT, properties }) => Ok(properties),
            _ => Err(io::Error::other(format!("the properties of {path} are damaged, or from a newer davkeep"))),
        }
    }

    /// Whether any member of a folder may have properties, which spares a listing the look at each.
    pub(crate) fn members_have_properties(&self, path: &StorePath) -> io::Result<bool> {
        Ok(present(subfolder(self.folder(path)?, SIDECARS))?.is_some())
    }

    /// Replaces all of them in one step.
    pub(crate) fn set_properties(&self, path: &StorePath, properties: Vec<Property>) -> io::Result<()> {
        let (folder, name) = self.holder(path)?;
        if properties.is_empty() {
            return self.forget_properties(&folder, name);
        }
        let _alone = self.properties.lock().unwrap_or_else(PoisonError::into_inner);
        match rustix::fs::mkdirat(&folder, SIDECARS, Mode::from_raw_mode(0o777)) {
            Ok(()) => self.sync(&folder)?,
            Err(Errno::EXIST) => {}
            Err(other) => return Err(other.into()),
        }
        let sidecars = subfolder(&folder, SIDECARS)?;
        let mut upload = self.begin_in(sidecars.try_clone()?, None)?;
        upload.write(&serde_json::to_vec(&Sidecar { format: FORMAT, properties })?)?;
        self.commit_in(upload, sidecars, name).map(drop)
    }

    /// Also called for each new name, which must not inherit from a file that was removed on disk.
    pub(super) fn forget_properties(&self, folder: &OwnedFd, name: &[u8]) -> io::Result<()> {
        let Some(sidecars) = present(subfolder(folder, SIDECARS))? else { return Ok(()) };
        if present(rustix::fs::unlinkat(&sidecars, name, AtFlags::empty()).map_err(io::Error::from))?.is_some() {
            self.sync(&sidecars)?;
            let _alone = self.properties.lock().unwrap_or_else(PoisonError::into_inner);
            // It fails while other members have properties.
            let _ = rustix::fs::unlinkat(folder, SIDECARS, AtFlags::REMOVEDIR);
        }
        Ok(())
    }

    fn holder<'a>(&self, path: &'a StorePath) -> io::Result<(OwnedFd, &'a [u8])> {
        if path.is_root() { Ok((self.folder(path)?, ROOT)) } else { self.parent(path) }
    }
}
