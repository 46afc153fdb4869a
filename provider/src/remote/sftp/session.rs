//! One SFTP session, and one attempt at each operation on it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use russh::client::Handle;
use russh_sftp::client::RawSftpSession;
use russh_sftp::protocol::{File, FileAttributes, OpenFlags, Version};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::attributes::{changes, is_directory, is_regular_file, is_symbolic_link};
use super::channel;
use super::explain::{self, none_at_eof, none_if_missing};
use super::trust::ClientHandler;
use crate::remote::backend::{Member, Ownership, Removal};
use crate::remote::content::Sink;
use crate::remote::error::{Error, Result};
use crate::remote::path::RemotePath;

/// Every server takes this many bytes in one request.
const DEFAULT_CHUNK_SIZE: usize = 32 << 10;
/// The most that we use with a server that takes more.
const MAX_CHUNK_SIZE: usize = 252 << 10;
/// The most requests in flight. This bounds the memory of all uploads together.
pub(super) const MAX_IN_FLIGHT: usize = 32;

pub(super) struct Session {
    pub(super) raw: RawSftpSession,
    pub(super) chunk_size: usize,
    pub(super) writes_in_flight: Semaphore,
    /// Has a permit for each handle that the server lets us open. An operation needs only one.
    pub(super) open_handles: Semaphore,
    extensions: HashMap<String, String>,
    idle_timeout: Duration,
    last_received: Arc<Mutex<Instant>>,
    is_broken: AtomicBool,
    ssh: Handle<ClientHandler>,
    /// Dropping this would close the tunnel that `ssh` runs through.
    _jump: Option<Handle<ClientHandler>>,
}

impl Session {
    pub(super) async fn start(
        ssh: Handle<ClientHandler>,
        jump: Option<Handle<ClientHandler>>,
        command: Option<&str>,
        idle_timeout: Duration,
    ) -> Result<Self> {
        let last_received = Arc::new(Mutex::new(Instant::now()));
        let on_data = {
            let last_received = Arc::clone(&last_received);
            move || *last_received.lock() = Instant::now()
        };
        let (raw, Version { extensions, .. }) = channel::open(&ssh, command, on_data).await?;
        let mut chunk_size = DEFAULT_CHUNK_SIZE;
        let mut max_handles = Semaphore::MAX_PERMITS;
        if extensions.contains_key("limits@openssh.com") {
            let limits = raw.limits().await.map_err(explain::sftp)?;
            chunk_size = lowest_limit(MAX_CHUNK_SIZE, &[limits.max_read_len, limits.max_write_len]);
            max_handles = lowest_limit(max_handles, &[limits.max_open_handles]);
        }
        Ok(Self {
            raw,
            chunk_size,
            writes_in_flight: Semaphore::new(MAX_IN_FLIGHT),
            open_handles: Semaphore::new(max_handles),
            extensions,
            idle_timeout,
            last_received,
            is_broken: AtomicBool::new(false),
            ssh,
            _jump: jump,
        })
    }

    /// Does `work`, but fails if the host sends nothing for the idle timeout. All work on a session
    /// goes through here.
    pub(super) async fn with_idle_timeout<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let timeout = async {
            let mut idle_since = Instant::now();
            while idle_since.elapsed() < self.idle_timeout {
                tokio::time::sleep_until(idle_since + self.idle_timeout).await;
                idle_since = idle_since.max(*self.last_received.lock());
            }
        };
        tokio::select! {
            outcome = work => outcome,
            () = timeout => Err(explain::idle_timeout()),
        }
    }

    pub(super) fn is_alive(&self) -> bool {
        !self.ssh.is_closed() && !self.is_broken.load(Ordering::Relaxed)
    }

    pub(super) fn mark_broken(&self) {
        self.is_broken.store(true, Ordering::Relaxed);
    }

    pub(super) fn supports(&self, extension: &str) -> bool {
        self.extensions.contains_key(extension)
    }

    /// Follows symbolic links.
    pub(super) async fn stat(&self, path: &RemotePath) -> Result<Option<FileAttributes>> {
        let reply = none_if_missing(self.raw.stat(path.to_string()).await)?;
        Ok(reply.map(|reply| reply.attrs))
    }

    /// Like [`stat`](Self::stat), but fails for anything other than a regular file. Opening a pipe
    /// would hang the whole session.
    pub(super) async fn stat_file(&self, path: &RemotePath) -> Result<Option<FileAttributes>> {
        match self.stat(path).await? {
            Some(attributes) if is_directory(&attributes) => Err(Error::is_directory()),
            Some(attributes) if !is_regular_file(&attributes) => Err(Error::new(
                "it is not a regular file",
                "Choose another path.",
            )),
            attributes => Ok(attributes),
        }
    }

    /// Returns false if there is no such file.
    pub(super) async fn download(&self, path: &RemotePath, sink: &mut dyn Sink) -> Result<bool> {
        let Some(attributes) = self.stat_file(path).await? else {
            return Ok(false);
        };
        let opened = self
            .raw
            .open(path.to_string(), OpenFlags::READ, FileAttributes::default())
            .await;
        let Some(file) = none_if_missing(opened)? else {
            return Ok(false);
        };
        sink.restart();
        let size = attributes.size.unwrap_or_default();
        let outcome = self.read_to_end(&file.handle, size, sink).await;
        self.close(&file.handle, outcome).await?;
        Ok(true)
    }

    pub(super) async fn delete(&self, path: &RemotePath) -> Result<()> {
        self.stat_file(path).await?;
        none_if_missing(self.raw.remove(path.to_string()).await)?;
        Ok(())
    }

    pub(super) async fn set_ownership(&self, path: &RemotePath, wanted: Ownership) -> Result<()> {
        let path = &path.to_string();
        let current = self.raw.stat(path).await.map_err(explain::sftp)?;
        for change in changes(&current.attrs, wanted) {
            self.raw
                .setstat(path, change)
                .await
                .map_err(explain::sftp)?;
        }
        Ok(())
    }

    pub(super) async fn list(&self, path: &RemotePath) -> Result<Option<Vec<Member>>> {
        let Some(attributes) = self.stat(path).await? else {
            return Ok(None);
        };
        if !is_directory(&attributes) {
            return Err(Error::is_file());
        }
        let directory = self
            .raw
            .opendir(path.to_string())
            .await
            .map_err(explain::sftp)?;
        let outcome = self.read_members(&directory.handle, path).await;
        self.close(&directory.handle, outcome).await.map(Some)
    }

    pub(super) async fn create_directory(&self, path: &RemotePath) -> Result<()> {
        let mut missing = Vec::new();
        for ancestor in path.ancestors() {
            match self.stat(&ancestor).await? {
                Some(attributes) if is_directory(&attributes) => break,
                Some(_) => return Err(Error::is_file()),
                None => missing.push(ancestor),
            }
        }
        for directory in missing.iter().rev() {
            self.mkdir(directory).await?;
        }
        Ok(())
    }

    pub(super) async fn remove_directory(&self, path: &RemotePath) -> Result<Removal> {
        // Some servers, such as rclone, would remove a file too.
        if let Some(attributes) = self.stat(path).await?
            && !is_directory(&attributes)
        {
            return Err(Error::is_file());
        }
        let Err(error) = self.raw.rmdir(path.to_string()).await else {
            return Ok(Removal::Gone);
        };
        // The protocol has no status for "not empty".
        match self.list(path).await? {
            None => Ok(Removal::Gone),
            Some(members) if members.is_empty() => Err(explain::sftp(error)),
            Some(_) => Ok(Removal::NotEmpty),
        }
    }

    /// Closes a handle, and passes on the outcome of the work that was done with it.
    ///
    /// A failure to close is an error too, because a host may report a failed write only then.
    pub(super) async fn close<T>(&self, handle: &str, outcome: Result<T>) -> Result<T> {
        // After a temporary failure the session is broken, and the host may never answer.
        if outcome.as_ref().is_err_and(Error::is_temporary) {
            return outcome;
        }
        let closed = self.raw.close(handle).await;
        let value = outcome?;
        closed.map_err(explain::sftp)?;
        Ok(value)
    }

    async fn mkdir(&self, path: &RemotePath) -> Result<()> {
        let attributes = FileAttributes::default();
        let Err(error) = self.raw.mkdir(path.to_string(), attributes).await else {
            return Ok(());
        };
        // Another process may have created it first.
        match self.stat(path).await? {
            Some(attributes) if is_directory(&attributes) => Ok(()),
            _ => Err(explain::sftp(error)),
        }
    }

    async fn read_members(&self, handle: &str, path: &RemotePath) -> Result<Vec<Member>> {
        let mut members = Vec::new();
        while let Some(batch) = none_at_eof(self.raw.readdir(handle).await)? {
            let lookups = batch
                .files
                .into_iter()
                .filter(|entry| entry.filename != "." && entry.filename != "..")
                .map(|entry| self.member(path, entry));
            members.extend(try_join_all(lookups).await?);
        }
        members.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(members)
    }

    /// A symbolic link counts as what it points to. If it cannot be followed, it counts as a file
    /// without a size.
    async fn member(&self, directory: &RemotePath, entry: File) -> Result<Member> {
        let mut attributes = entry.attrs;
        if is_symbolic_link(&attributes) {
            attributes = match self.stat(&directory.child(&entry.filename)).await {
                Ok(Some(target)) => target,
                Err(error) if error.is_temporary() => return Err(error),
                Ok(None) | Err(_) => FileAttributes::default(),
            };
        }
        let is_directory = is_directory(&attributes);
        Ok(Member {
            name: entry.filename,
            is_directory,
            size: if is_directory { None } else { attributes.size },
        })
    }

    /// `size` decides only how many requests go out at once, because the file may have grown.
    async fn read_to_end(&self, handle: &str, size: u64, sink: &mut dyn Sink) -> Result<()> {
        let chunk_count = size / self.chunk_size as u64 + 1;
        let read_ahead = chunk_count.min(MAX_IN_FLIGHT as u64 / 2) as usize;
        let mut chunks = stream::iter((0..).step_by(self.chunk_size))
            .map(|offset| self.read_chunk(handle, offset))
            .buffered(read_ahead);
        while let Some(chunk) = chunks.try_next().await? {
            sink.write(&chunk).map_err(|cause| Error::new(cause, ""))?;
            if chunk.len() < self.chunk_size {
                break;
            }
        }
        Ok(())
    }

    /// Reads a whole chunk, unless the file ends inside it. A server may answer with fewer bytes
    /// than we ask for.
    async fn read_chunk(&self, handle: &str, offset: u64) -> Result<Vec<u8>> {
        let mut chunk = Vec::new();
        while chunk.len() < self.chunk_size {
            let position = offset + chunk.len() as u64;
            let remaining = (self.chunk_size - chunk.len()) as u32;
            match none_at_eof(self.raw.read(handle, position, remaining).await)? {
                Some(piece) if !piece.data.is_empty() => chunk.extend(piece.data),
                _ => break,
            }
        }
        Ok(chunk)
    }
}

/// The lowest of our limit and the server's limits. A server gives 0 where it has no limit.
fn lowest_limit(ours: usize, theirs: &[u64]) -> usize {
    theirs
        .iter()
        .copied()
        .filter(|limit| *limit > 0)
        .fold(ours as u64, u64::min) as usize
}
