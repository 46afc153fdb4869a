//! The new content of a file, on its way to the disk.

use std::ffi::OsStr;
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use aws_lc_rs::digest::{Algorithm, Context};
use tempfile::NamedTempFile;

use super::request::FileError;
use crate::store::{Entry, GROUP_AND_OTHERS, InitialMode, PRIVATE, StorePath, StoreWriter, Upload};

const READ_BY_OTHERS: u32 = 0o004;

/// It goes to a temporary file, which replaces the old one only when it is whole and right.
#[derive(Default)]
pub(crate) struct Content {
    /// Made by the first write. So a small upload takes one trip to the blocking pool.
    upload: Option<Upload>,
    pub(super) mode: WantedMode,
    /// The date that the client wants the file to have.
    pub(crate) date: Option<SystemTime>,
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
        let mut upload = self.write(store, path, &last_batch)?;
        upload.date = self.date;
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

#[derive(Default)]
pub(crate) struct Digests(Vec<Digest>);

struct Digest {
    expected: Vec<u8>,
    actual: Context,
}

impl Digests {
    /// Two different digests with one algorithm cannot both match.
    pub(crate) fn expect(
        &mut self,
        algorithm: &'static Algorithm,
        expected: Vec<u8>,
    ) -> Result<(), FileError> {
        let mut known = self.0.iter();
        match known.find(|digest| digest.actual.algorithm() == algorithm) {
            Some(earlier) if earlier.expected != expected => return Err(FileError::DigestMismatch),
            Some(_) => {}
            None => self.0.push(Digest {
                expected,
                actual: Context::new(algorithm),
            }),
        }
        Ok(())
    }

    pub(super) fn update(&mut self, bytes: &[u8]) {
        for digest in &mut self.0 {
            digest.actual.update(bytes);
        }
    }

    pub(super) fn verify(self) -> Result<(), FileError> {
        for digest in self.0 {
            if digest.actual.finish().as_ref() != digest.expected {
                return Err(FileError::DigestMismatch);
            }
        }
        Ok(())
    }

    /// Verifies a whole body. It is not read if no digest is expected.
    pub(crate) fn verify_all(mut self, mut body: impl Read) -> Result<(), FileError> {
        if !self.0.is_empty() {
            io::copy(&mut body, &mut self)?;
        }
        self.verify()
    }
}

impl Write for Digests {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) enum WantedMode {
    /// The old file's, or else the umask decides.
    #[default]
    Kept,
    /// The old file's, or else this one.
    IfNew(u32),
    Exactly(u32),
    /// Only the owner may open the file.
    Private,
}

impl WantedMode {
    /// The mode for a file that replaces `old`. `None` leaves it to `old`, or to the umask.
    pub(super) fn over(self, old: Option<&Entry>) -> Result<Option<u32>, FileError> {
        match (self, old.map(|old| old.mode)) {
            (Self::Kept, _) | (Self::IfNew(_), Some(_)) => Ok(None),
            (Self::IfNew(mode), None) | (Self::Exactly(mode), _) => Ok(Some(mode)),
            (Self::Private, None) => Ok(Some(PRIVATE)),
            (Self::Private, Some(old)) if old & GROUP_AND_OTHERS == 0 => Ok(Some(old & 0o700)),
            // A file that all may read is what the usual umask gives, and nobody's choice.
            (Self::Private, Some(old)) if old & READ_BY_OTHERS != 0 => Ok(Some(PRIVATE)),
            // Someone has let a group or a user in, who would lose the file without a word.
            (Self::Private, Some(old)) => Err(FileError::TooOpen(old)),
        }
    }

    /// Whether the file must be private until it has its mode.
    pub(super) fn starts_private(self) -> bool {
        !matches!(self, Self::Kept)
    }

    /// Checks the empty temporary file, since some file systems give every file the same mode.
    pub(super) fn check_temporary(self, found: u32) -> Result<(), FileError> {
        let allowed = match self {
            Self::Kept | Self::IfNew(_) => return Ok(()),
            Self::Exactly(mode) => mode,
            Self::Private => PRIVATE,
        };
        if found & !allowed & GROUP_AND_OTHERS != 0 {
            return Err(FileError::TooOpen(found));
        }
        Ok(())
    }
}

/// The versions of `/a/b` are `a/b/upload-1`, `a/b/upload-2` and so on.
pub(crate) struct KeptUploads {
    pub(crate) folder: PathBuf,
}

impl KeptUploads {
    /// An upload that cannot be kept must fail, or a later scan would miss its secret.
    pub(super) fn add(&self, path: &StorePath, content: &File) -> io::Result<()> {
        let folder = self.folder.join(OsStr::from_bytes(path.as_bytes()));
        let copied = copy_into(&folder, content);
        copied.map_err(|error| {
            io::Error::other(format!("cannot keep the upload in {folder:?}: {error}"))
        })
    }
}

fn copy_into(folder: &Path, mut content: &File) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let mut copy = NamedTempFile::new_in(folder)?;
    content.rewind()?;
    io::copy(&mut content, &mut copy)?;
    for number in 1_u64.. {
        match copy.persist_noclobber(folder.join(format!("upload-{number}"))) {
            Ok(_) => break,
            Err(taken) if taken.error.kind() == io::ErrorKind::AlreadyExists => copy = taken.file,
            Err(failure) => return Err(failure.error),
        }
    }
    Ok(())
}
