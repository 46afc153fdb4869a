//! Takes a file's new content, and writes nothing for as long as it equals the local copy.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use anyhow::Result;

use super::directory::{Directory, Stamp, has_permissions};
use super::job::Permissions;

pub(super) struct Staging<'a> {
    directory: &'a Directory,
    permissions: Permissions,
    local_copy: Option<File>,
    /// How much of the content is the same as the start of the local copy.
    same_bytes: u64,
    output: Option<(Temporary<'a>, File)>,
}

pub(super) enum Outcome<'a> {
    Same(Stamp),
    Staged(Staged<'a>),
}

/// A whole file that is on the disk, under a temporary name.
pub(super) struct Staged<'a> {
    temporary: Temporary<'a>,
    pub(super) stamp: Stamp,
    /// False if only the mode or the owner differs.
    pub(super) has_new_content: bool,
}

/// Dropping it removes the file, unless that has been renamed.
struct Temporary<'a> {
    directory: &'a Directory,
    name: String,
}

impl<'a> Staging<'a> {
    pub(super) fn new(
        directory: &'a Directory,
        path: &str,
        permissions: Permissions,
    ) -> Result<Self> {
        Ok(Self {
            directory,
            permissions,
            local_copy: directory.file(path)?,
            same_bytes: 0,
            output: None,
        })
    }

    pub(super) fn write(&mut self, piece: &[u8]) -> Result<()> {
        if let (None, Some(copy)) = (&self.output, &mut self.local_copy) {
            let mut local = Vec::with_capacity(piece.len());
            copy.take(piece.len() as u64).read_to_end(&mut local)?;
            if local == piece {
                self.same_bytes += piece.len() as u64;
                return Ok(());
            }
        }
        let mut output = self.take_output()?;
        output.1.write_all(piece)?;
        self.output = Some(output);
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Outcome<'a>> {
        let mut has_new_content = true;
        if let (None, Some(copy)) = (&self.output, &self.local_copy) {
            let copy = copy.metadata()?;
            has_new_content = copy.len() != self.same_bytes;
            if !has_new_content && has_permissions(&copy, self.permissions) {
                return Ok(Outcome::Same(Stamp::of(&copy)));
            }
        }
        let (temporary, file) = self.take_output()?;
        file.sync_all()?;
        Ok(Outcome::Staged(Staged {
            temporary,
            stamp: Stamp::of(&file.metadata()?),
            has_new_content,
        }))
    }

    /// The temporary file. The first call makes it, from the part that was the same.
    fn take_output(&mut self) -> Result<(Temporary<'a>, File)> {
        if let Some(output) = self.output.take() {
            return Ok(output);
        }
        let directory = self.directory;
        let (name, mut file) = directory.temporary(self.permissions)?;
        let temporary = Temporary { directory, name };
        if let Some(copy) = &mut self.local_copy {
            copy.rewind()?;
            let copied = io::copy(&mut copy.take(self.same_bytes), &mut file)?;
            anyhow::ensure!(copied == self.same_bytes, "the local copy is being edited");
        }
        Ok((temporary, file))
    }
}

impl Staged<'_> {
    pub(super) fn install(self, path: &str, permissions: Permissions) -> Result<()> {
        let Temporary { directory, name } = &self.temporary;
        directory.rename(name, path, permissions)
    }
}

impl Drop for Temporary<'_> {
    fn drop(&mut self) {
        let _ = self.directory.remove_file(&self.name);
    }
}
