//! The new content of a file, on its way to the disk.

use std::io::Seek;
use std::os::unix::fs::MetadataExt;

use super::digests::Digests;
use super::error::FileError;
use super::mode::WantedMode;
use crate::store::{InitialMode, StorePath, StoreWriter, Upload};

/// It goes to a temporary file, which replaces the old one only when it is whole and right.
#[derive(Default)]
pub(crate) struct Content {
    /// Made by the first write. So a small upload takes one trip to the blocking pool.
    upload: Option<Upload>,
    pub(super) mode: WantedMode,
    digests: Digests,
    /// The end of the content, which is written as part of the change.
    last_batch: Vec<u8>,
    /// The digests that came after the body.
    trailing_digests: Digests,
}

impl Content {
    pub(crate) fn new(mode: WantedMode, digests: Digests) -> Self {
        Self {
            mode,
            digests,
            ..Self::default()
        }
    }

    pub(crate) fn ending_with(self, last_batch: Vec<u8>, trailing_digests: Digests) -> Self {
        Self {
            last_batch,
            trailing_digests,
            ..self
        }
    }

    pub(super) fn append(
        &mut self,
        store: &StoreWriter,
        path: &StorePath,
        bytes: &[u8],
    ) -> Result<(), FileError> {
        self.upload = Some(self.write(store, path, bytes)?);
        Ok(())
    }

    /// Writes the rest, and verifies the digests.
    pub(super) fn finish(
        mut self,
        store: &StoreWriter,
        path: &StorePath,
    ) -> Result<Upload, FileError> {
        let last_batch = std::mem::take(&mut self.last_batch);
        let upload = self.write(store, path, &last_batch)?;
        self.digests.verify()?;
        upload.file().rewind()?;
        self.trailing_digests.verify_all(upload.file())?;
        Ok(upload)
    }

    fn write(
        &mut self,
        store: &StoreWriter,
        path: &StorePath,
        bytes: &[u8],
    ) -> Result<Upload, FileError> {
        let mut upload = match self.upload.take() {
            Some(upload) => upload,
            None => self.begin(store, path)?,
        };
        self.digests.update(bytes);
        upload.write(bytes)?;
        Ok(upload)
    }

    fn begin(&self, store: &StoreWriter, path: &StorePath) -> Result<Upload, FileError> {
        if !self.mode.starts_private() {
            return Ok(store.begin(path, InitialMode::Umask)?);
        }
        let upload = store.begin(path, InitialMode::Private)?;
        let found = upload.file().metadata()?.mode() & 0o777;
        self.mode.check_temporary(found)?;
        Ok(upload)
    }
}
