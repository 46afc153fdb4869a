//! One SFTP session, and the steps that the operations are made of. No shell is ever asked for.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use russh::client::Handle;
use russh_sftp::client::RawSftpSession;
use russh_sftp::protocol::{File, FileAttributes, OpenFlags, Version};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::channel;
use super::connection::Gate;
use super::explain::{self, before_end, present};
use crate::remote::{Error, Member, RemotePath, Result, Retry, Sink};

/// What every server takes in one request, and the most that we ask of one that takes more.
const SMALL_CHUNK: usize = 32 << 10;
const LARGE_CHUNK: usize = 252 << 10;
/// Requests in flight. It bounds the memory of all uploads together.
pub(super) const PIPELINE: usize = 32;

const DIRECTORY: u32 = 0o040_000;
const REGULAR_FILE: u32 = 0o100_000;
const SYMBOLIC_LINK: u32 = 0o120_000;

pub(super) struct Session {
    pub(super) raw: RawSftpSession,
    pub(super) chunk: usize,
    pub(super) in_flight: Semaphore,
    /// As many as the server says may be open at once. An operation opens one at a time.
    pub(super) handles: Semaphore,
    extensions: HashMap<String, String>,
    idle: Duration,
    last_heard: Arc<Mutex<Instant>>,
    abandoned: AtomicBool,
    ssh: Handle<Gate>,
    _jump: Option<Handle<Gate>>,
}

impl Session {
    pub(super) async fn start(
        ssh: Handle<Gate>,
        jump: Option<Handle<Gate>>,
        idle: Duration,
    ) -> Result<Self> {
        let last_heard = Arc::new(Mutex::new(Instant::now()));
        let heard = Arc::clone(&last_heard);
        let note = move || *heard.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
        let (raw, Version { extensions, .. }) = channel::open(&ssh, note).await?;
        let mut chunk = SMALL_CHUNK;
        let mut handles = Semaphore::MAX_PERMITS;
        if extensions.contains_key("limits@openssh.com") {
            let limits = raw.limits().await.map_err(explain::sftp)?;
            chunk = at_most(LARGE_CHUNK, &[limits.max_read_len, limits.max_write_len]);
            handles = at_most(handles, &[limits.max_open_handles]);
        }
        Ok(Self {
            raw,
            chunk,
            in_flight: Semaphore::new(PIPELINE),
            handles: Semaphore::new(handles),
            extensions,
            idle,
            last_heard,
            abandoned: false.into(),
            ssh,
            _jump: jump,
        })
    }

    /// Does `work`, unless the host sends nothing for the idle timeout. All work on a session goes through here.
    pub(super) async fn unless_silent<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let silence = async {
            let mut since = Instant::now();
            while since.elapsed() < self.idle {
                tokio::time::sleep_until(since + self.idle).await;
                since = since.max(
                    *self
                        .last_heard
                        .lock()
                        .unwrap_or_else(PoisonError::into_inner),
                );
            }
        };
        tokio::select! {
            outcome = work => outcome,
            () = silence => Err(explain::silence()),
        }
    }

    pub(super) fn is_alive(&self) -> bool {
        !self.ssh.is_closed() && !self.abandoned.load(Ordering::Relaxed)
    }

    pub(super) fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }

    pub(super) fn supports(&self, extension: &str) -> bool {
        self.extensions.contains_key(extension)
    }

    /// Follows symbolic links.
    pub(super) async fn stat(&self, path: &RemotePath) -> Result<Option<FileAttributes>> {
        Ok(present(self.raw.stat(path.to_string()).await)?.map(|found| found.attrs))
    }

    /// [`stat`](Self::stat), which refuses all but a regular file. Opening a pipe would hang the whole session.
    pub(super) async fn stat_file(&self, path: &RemotePath) -> Result<Option<FileAttributes>> {
        match self.stat(path).await? {
            Some(found) if is_directory(&found) => Err(Error::is_directory()),
            Some(found) if !matches!(file_type(&found), 0 | REGULAR_FILE) => Err(Error::new(
                "it is not a regular file",
                "Choose another path.",
            )),
            found => Ok(found),
        }
    }

    /// False if there is no such file.
    pub(super) async fn download(&self, path: &RemotePath, sink: &mut dyn Sink) -> Result<bool> {
        let Some(found) = self.stat_file(path).await? else {
            return Ok(false);
        };
        let Some(file) = present(
            self.raw
                .open(path.to_string(), OpenFlags::READ, FileAttributes::default())
                .await,
        )?
        else {
            return Ok(false);
        };
        sink.restart();
        let copied = async {
            // As many requests at once as the size calls for, and on to the end in case it has grown.
            let ahead = (found.size.unwrap_or_default() / self.chunk as u64 + 1)
                .min(PIPELINE as u64 / 2) as usize;
            let mut chunks = stream::iter((0..).step_by(self.chunk))
                .map(|offset| self.read_chunk(&file.handle, offset))
                .buffered(ahead);
            while let Some(chunk) = chunks.try_next().await? {
                sink.write(&chunk).map_err(|cause| Error::new(cause, ""))?;
                if chunk.len() < self.chunk {
                    break;
                }
            }
            Ok(true)
        };
        self.closing(&file.handle, copied.await).await
    }

    pub(super) async fn list(&self, path: &RemotePath) -> Result<Option<Vec<Member>>> {
        match self.stat(path).await? {
            None => return Ok(None),
            Some(found) if !is_directory(&found) => return Err(Error::is_file()),
            Some(_) => {}
        }
        let directory = self
            .raw
            .opendir(path.to_string())
            .await
            .map_err(explain::sftp)?;
        let listed = async {
            let mut members = Vec::new();
            while let Some(batch) = before_end(self.raw.readdir(&directory.handle).await)? {
                let entries = batch
                    .files
                    .into_iter()
                    .filter(|it| !matches!(&*it.filename, "." | ".."));
                members.extend(try_join_all(entries.map(|entry| self.member(path, entry))).await?);
            }
            members.sort_by(|one, other| one.name.cmp(&other.name));
            Ok(Some(members))
        };
        self.closing(&directory.handle, listed.await).await
    }

    /// A symbolic link counts as what it points to. One that cannot be followed is a file without a size.
    async fn member(&self, directory: &RemotePath, entry: File) -> Result<Member> {
        let mut attributes = entry.attrs;
        if file_type(&attributes) == SYMBOLIC_LINK {
            attributes = match self.stat(&directory.child(&entry.filename)).await {
                Err(error) if error.retry != Retry::Never => return Err(error),
                followed => followed.ok().flatten().unwrap_or_default(),
            };
        }
        let is_directory = is_directory(&attributes);
        Ok(Member {
            name: entry.filename,
            is_directory,
            size: attributes.size.filter(|_| !is_directory),
        })
    }

    pub(super) async fn create_directory(&self, path: &RemotePath) -> Result<()> {
        let mut missing = Vec::new();
        for ancestor in std::iter::successors(Some(path.clone()), RemotePath::parent) {
            match self.stat(&ancestor).await? {
                Some(found) if is_directory(&found) => break,
                Some(_) => return Err(Error::is_file()),
                None => missing.push(ancestor),
            }
        }
        for directory in missing.iter().rev() {
            // Someone else may have been quicker.
            if let Err(error) = self
                .raw
                .mkdir(directory.to_string(), FileAttributes::default())
                .await
                && !self
                    .stat(directory)
                    .await?
                    .is_some_and(|found| is_directory(&found))
            {
                return Err(explain::sftp(error));
            }
        }
        Ok(())
    }

    /// Closes a handle, whatever the outcome of the work on it. A write may fail only now.
    pub(super) async fn closing<T>(&self, handle: &str, outcome: Result<T>) -> Result<T> {
        if outcome
            .as_ref()
            .is_err_and(|error| error.retry != Retry::Never)
        {
            return outcome;
        }
        let closed = self.raw.close(handle).await.map_err(explain::sftp);
        outcome.and_then(|value| closed.map(|_| value))
    }

    /// A whole chunk, unless the file ends inside it. A server may answer with less than was asked.
    async fn read_chunk(&self, handle: &str, offset: u64) -> Result<Vec<u8>> {
        let mut chunk = Vec::new();
        while chunk.len() < self.chunk
            && let Some(piece) = before_end(
                self.raw
                    .read(
                        handle,
                        offset + chunk.len() as u64,
                        (self.chunk - chunk.len()) as u32,
                    )
                    .await,
            )?
            && !piece.data.is_empty()
        {
            chunk.extend(piece.data);
        }
        Ok(chunk)
    }
}

/// The lowest of our limit and the server's. A server says 0 where it has none.
fn at_most(ours: usize, theirs: &[u64]) -> usize {
    theirs
        .iter()
        .copied()
        .filter(|limit| *limit > 0)
        .fold(ours as u64, u64::min) as usize
}

pub(super) fn is_directory(attributes: &FileAttributes) -> bool {
    file_type(attributes) == DIRECTORY
}

fn file_type(attributes: &FileAttributes) -> u32 {
    attributes.permissions.unwrap_or_default() & 0o170_000
}
