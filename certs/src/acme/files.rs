//! The stored account and certificate. CAs limit how many of each one may have, so what cannot be saved is kept in
//! memory until it can.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::Result;
use davkeep_disk::durable;

pub(super) struct Files {
    /// `acme/<directory>` in the state folder.
    folder: PathBuf,
    unsaved: Mutex<BTreeMap<&'static str, Vec<u8>>>,
}

impl Files {
    pub(super) fn open(folder: PathBuf) -> Result<Self> {
        durable::sweep(&folder)?;
        Ok(Self {
            folder,
            unsaved: Mutex::default(),
        })
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub(super) fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.unsaved().get(name).map_or_else(
            || Ok(durable::read(&self.path(name))?),
            |content| Ok(Some(content.clone())),
        )
    }

    /// [`save`](Self::save) reports it, if it could not be stored.
    pub(super) fn write(&self, name: &'static str, content: Vec<u8>) {
        self.unsaved().insert(name, content);
        let _ = self.save();
    }

    /// Keeps the file's content under another name.
    pub(super) fn set_aside(&self, name: &str) -> Result<()> {
        if self.unsaved().remove(name).is_some() {
            return Ok(());
        }
        let path = self.path(name);
        std::fs::rename(&path, self.path(&format!("{name}.old")))
            .map_err(crate::Error::file("rename", &path))
    }

    /// Stores what is only in memory.
    pub(super) fn save(&self) -> Result<()> {
        let mut unsaved = self.unsaved();
        while let Some(file) = unsaved.first_entry() {
            durable::create_subfolder(self.folder.parent().unwrap_or(Path::new(".")))?;
            durable::create_subfolder(&self.folder)?;
            durable::write(&self.path(file.key()), file.get())?;
            file.remove();
        }
        Ok(())
    }

    fn unsaved(&self) -> MutexGuard<'_, BTreeMap<&'static str, Vec<u8>>> {
        self.unsaved.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
