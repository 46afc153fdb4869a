//! The traits that a back end implements, and the types in their methods.

use std::sync::LazyLock;

use async_trait::async_trait;
use tokio_util::task::TaskTracker;

use super::content::{Content, Sink};
use super::error::{Error, Result};
use super::path::RemotePath;

/// The tasks that remove what interrupted transfers have left on a host. The process waits for
/// them before it ends.
pub(crate) static CLEANUP_TASKS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

/// A tree of files on one host. Paths start at the endpoint's base.
///
/// Every back end retries after a temporary failure. It reports something as absent only when the
/// host says exactly that.
#[async_trait]
pub trait Remote: Send + Sync {
    async fn stat(&self, path: &RemotePath) -> Result<Option<Stat>>;

    /// What the host tells about a file without its content. All is `None` if it is absent.
    async fn probe(&self, path: &RemotePath) -> Result<Probe>;

    /// Downloads a file, unless it still has the version that the caller has seen.
    async fn read(
        &self,
        path: &RemotePath,
        known_version: Option<&str>,
        sink: &mut dyn Sink,
    ) -> Result<Read>;

    /// Both a read and a probe, in one request where the protocol allows it.
    async fn read_and_probe(
        &self,
        path: &RemotePath,
        known_version: Option<&str>,
        sink: &mut dyn Sink,
    ) -> Result<(Read, Probe)> {
        let probe = self.probe(path).await?;
        Ok((self.read(path, known_version, sink).await?, probe))
    }

    /// Writes a file and creates its parents. Returns the new version, if the host gives a
    /// trustworthy one.
    async fn write(
        &self,
        path: &RemotePath,
        content: &Content,
        options: &WriteOptions,
    ) -> Result<Option<String>>;

    /// Removes a file, and never a directory. It is not an error if the file is already gone.
    async fn delete(&self, path: &RemotePath) -> Result<()>;

    /// Creates a directory and its parents. It is not an error if the directory already exists.
    async fn create_directory(&self, path: &RemotePath) -> Result<()>;

    /// The members of a directory, sorted by name.
    async fn list(&self, path: &RemotePath) -> Result<Option<Vec<Member>>>;

    /// The names and versions of those members of a directory for which the host lists one.
    async fn versions(&self, _path: &RemotePath) -> Result<Vec<(String, String)>> {
        Ok(Vec::new())
    }

    /// Removes a directory only if it is certainly empty.
    async fn remove_directory(&self, path: &RemotePath) -> Result<Removal>;

    /// Changes a mode, and leaves the content alone. It does nothing where [`Self::stat`] gives none.
    async fn set_mode(&self, path: &RemotePath, mode: u32) -> Result<()>;

    /// Gives a directory a name that is free, with all that it holds. That clears its path where
    /// [`remove_directory`](Self::remove_directory) cannot tell whether it is empty.
    async fn rename_directory(&self, _from: &RemotePath, _to: &RemotePath) -> Result<()> {
        Err(Error::is_directory())
    }

    /// `None` for a protocol without owners.
    fn owners(&self) -> Option<&dyn Owners> {
        None
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stat {
    pub is_directory: bool,
    pub ownership: Ownership,
}

#[derive(Clone, Default)]
pub struct Probe {
    /// Its ETag, however weak.
    pub tag: Option<String>,
    /// When the file was last written, in the host's own words. It may count whole seconds.
    pub modified: Option<String>,
    /// A secret that davkeep gives only to those who may read this path.
    pub digest_key: Option<[u8; 32]>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub name: String,
    pub is_directory: bool,
    /// `None` for a directory, and where the host does not say.
    pub size: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Read {
    Absent,
    Unchanged,
    /// Holds the file's version, if any later write is sure to have a different one.
    Downloaded(Option<String>),
}

#[derive(Clone, Debug, Default)]
pub struct WriteOptions {
    /// Fail if a file is already there.
    pub create_only: bool,
    /// What is not set here is kept from the old file. Over WebDAV only the mode counts, and only
    /// on davkeep. The write fails if the host would give the file a wider mode.
    pub ownership: Ownership,
    /// Unless `ownership` has a mode, only the file's owner may open it. The write then fails if
    /// the old file was opened to others, since they would lose it.
    pub is_secret: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Removal {
    Gone,
    NotEmpty,
    /// The host cannot show that the directory is empty.
    Unverifiable,
    /// The directory looks empty, but the host would not remove it.
    Refused,
}

#[async_trait]
pub trait Owners: Send + Sync {
    /// The uid of a user, or the gid of a group.
    async fn id_of(&self, account: Account, name: &str) -> Result<u32>;

    /// Changes what `wanted` sets, and leaves the rest and the content alone.
    async fn set(&self, path: &RemotePath, wanted: Ownership) -> Result<()>;
}

#[derive(Clone, Copy)]
pub enum Account {
    User,
    Group,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ownership {
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
}
