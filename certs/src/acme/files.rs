//! The stored account and certificate.
//!
//! CAs limit how many accounts and certificates we may have. So a file that cannot be saved is
//! kept in memory until it can.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use davkeep_disk::durable;
use parking_lot::Mutex;

use crate::error::{Error, Result};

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
        match self.unsaved.lock().get(name) {
            Some(content) => Ok(Some(content.clone())),
            None => Ok(durable::read(&self.path(name))?),
        }
    }

    /// Stores a file. If that fails, the next [`save`](Self::save) tries again and reports it.
    pub(super) fn write(&self, name: &'static str, content: Vec<u8>) {
        self.unsaved.lock().insert(name, content);
        let _ = self.save();
    }

    /// Renames a file to `<name>.old`. A file that is only in memory is dropped.
    pub(super) fn rename_to_old(&self, name: &str) -> Result<()> {
        if self.unsaved.lock().remove(name).is_some() {
            return Ok(());
        }
        let path = self.path(name);
        let old = self.path(&format!("{name}.old"));
        fs::rename(&path, old).map_err(Error::file("rename", &path))
    }

    /// Stores the files that are only in memory.
    pub(super) fn save(&self) -> Result<()> {
        let mut unsaved = self.unsaved.lock();
        while let Some(file) = unsaved.first_entry() {
            durable::create_subfolder(self.folder.parent().unwrap_or(Path::new(".")))?;
            durable::create_subfolder(&self.folder)?;
            durable::write(&self.path(file.key()), file.get())?;
            file.remove();
        }
        Ok(())
    }
}
