//! Takes a file's new content from its reply, and opens it if it is sealed. Nothing is written for
//! as long as it equals the local copy.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};

use anyhow::{Context, Result, ensure};
use davkeep_client::Reply;
use davkeep_seal::{Keys, PREFIX_LEN, is_sealed, may_be_damaged};
use sha2::{Digest, Sha256};

use super::directory::{Directory, Stamp, has_permissions};
use super::job::{Job, Permissions};
use super::remote::Remote;

/// A larger sealed file waits on the disk until it is whole.
const MAX_IN_MEMORY: usize = 1 << 20;

pub(super) struct Staging {
    directory: Directory,
    path: String,
    permissions: Permissions,
    local_copy: Option<File>,
    /// How much of the content is the same as the start of the local copy.
    same_bytes: u64,
    output: Option<(Temporary, File)>,
    digest: Sha256,
    was_sealed: bool,
}

/// A whole file that is on the disk.
pub(super) struct Staged {
    /// `None` if the local copy is right already.
    pub(super) temporary: Option<Temporary>,
    pub(super) stamp: Stamp,
    /// False if only the mode or the owner differs.
    pub(super) has_new_content: bool,
    pub(super) was_sealed: bool,
    /// It stays in memory.
    pub(super) digest: [u8; 32],
}

/// A temporary file or folder. Dropping it removes it, unless it has been renamed.
pub(super) struct Temporary {
    pub(super) directory: Directory,
    pub(super) path: String,
}

impl Staging {
    pub(super) fn new(directory: &Directory, path: &str, permissions: Permissions) -> Result<Self> {
        Ok(Self {
            directory: directory.clone(),
            path: path.to_owned(),
            permissions,
            local_copy: directory.file(path)?,
            same_bytes: 0,
            output: None,
            digest: Sha256::new(),
            was_sealed: false,
        })
    }

    /// `replaces_sealed` says that the local copy came sealed.
    pub(super) async fn receive(
        mut self,
        job: &Job,
        remote: &Remote,
        mut reply: Reply,
        replaces_sealed: bool,
    ) -> Result<Staged> {
        let mut start = Vec::new();
        while start.len() < PREFIX_LEN
            && let Some(piece) = reply.chunk().await.map_err(|error| remote.explain(error))?
        {
            start.extend_from_slice(&piece);
        }
        self.was_sealed = is_sealed(&start);
        ensure!(
            self.was_sealed || !job.sealed_only,
            "it is not sealed, and only sealed files are accepted"
        );
        ensure!(
            self.was_sealed
                || !replaces_sealed
                || !may_be_damaged(&start[..start.len().min(PREFIX_LEN)]),
            "it was sealed, and is now empty or damaged; write it again on the server"
        );
        if !self.was_sealed || !job.decrypts {
            self.write(&start)?;
            while let Some(piece) = reply.chunk().await.map_err(|error| remote.explain(error))? {
                self.write(&piece)?;
            }
            return self.finish();
        }

        ensure!(
            !job.keys.is_empty(),
            "it is sealed; give --decrypt-with or --identity, or --no-decrypt to copy it as it is"
        );
        let keys = keys(job)?;
        let mut sealed = tempfile::spooled_tempfile_in(MAX_IN_MEMORY, job.folder());
        sealed.write_all(&start)?;
        while let Some(piece) = reply.chunk().await.map_err(|error| remote.explain(error))? {
            sealed.write_all(&piece)?;
        }
        sealed.rewind()?;
        // Each recipient of the file takes a key exchange, and the agent has only one thread.
        let open = move || {
            let opened = keys.open(sealed, |piece| self.write(piece));
            opened.context("cannot open the sealed file")?;
            self.finish()
        };
        tokio::task::spawn_blocking(open).await?
    }

    pub(super) fn write(&mut self, piece: &[u8]) -> Result<()> {
        self.digest.update(piece);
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

    pub(super) fn finish(mut self) -> Result<Staged> {
        let old = self.local_copy.as_ref().map(File::metadata).transpose()?;
        let same = old.filter(|old| self.output.is_none() && old.len() == self.same_bytes);
        let has_new_content = same.is_none();
        let (temporary, metadata) = match same.filter(|old| has_permissions(old, self.permissions))
        {
            Some(old) => (None, old),
            None => {
                let (temporary, file) = self.take_output()?;
                file.sync_all()?;
                (Some(temporary), file.metadata()?)
            }
        };
        Ok(Staged {
            temporary,
            stamp: Stamp::of(&metadata),
            has_new_content,
            was_sealed: self.was_sealed,
            digest: self.digest.finalize().into(),
        })
    }

    /// The temporary file. The first call makes it, from the part that was the same.
    fn take_output(&mut self) -> Result<(Temporary, File)> {
        if let Some(output) = self.output.take() {
            return Ok(output);
        }
        let (path, mut file) = self.directory.temporary(&self.path, self.permissions)?;
        let temporary = Temporary {
            directory: self.directory.clone(),
            path,
        };
        if let Some(copy) = &mut self.local_copy {
            copy.rewind()?;
            let copied = io::copy(&mut copy.take(self.same_bytes), &mut file)?;
            ensure!(copied == self.same_bytes, "the local copy is being edited");
        }
        Ok((temporary, file))
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = self.directory.remove_all(&self.path);
    }
}

/// They are read each time, so a new key needs no restart.
fn keys(job: &Job) -> Result<Keys> {
    let mut keys = Keys::default();
    for path in &job.keys {
        let read = || anyhow::Ok(Keys::parse(&fs::read(path)?)?);
        keys.extend(read().with_context(|| format!("cannot use the key in {}", path.display()))?);
    }
    Ok(keys)
}
