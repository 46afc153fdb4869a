//! Hosts that keep files: one trait, and a back end for each protocol.

mod content;
mod error;
mod path;
pub(crate) mod sftp;
pub(crate) mod webdav;

pub(crate) use content::Hasher;
pub use content::{Content, Sha512, Sink};
pub(crate) use error::Retry;
pub use error::{Error, Result};
pub use path::RemotePath;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use tokio_util::task::TaskTracker;

/// What interrupted transfers still have to clear away. The process waits for it before it ends.
pub(crate) static CLEAN_UPS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

/// A tree of files on one host. Paths start at the endpoint's base.
///
/// Every back end retries what may pass, and reports something as absent only when the host says exactly that.
#[async_trait]
pub trait Remote: Send + Sync {
    async fn stat(&self, path: &RemotePath) -> Result<Option<Stat>>;

    /// Downloads a file, unless `known` shows that it is the version which the caller has seen.
    async fn read(
        &self,
        path: &RemotePath,
        known: Option<&str>,
        sink: &mut dyn Sink,
    ) -> Result<Read>;

    /// Writes a file and creates its parents. Returns the new version, if the host gives a trustworthy one.
    async fn write(
        &self,
        path: &RemotePath,
        content: &Content,
        options: &WriteOptions,
    ) -> Result<Option<String>>;

    /// Removes a file, and never a directory. One that is gone already is no error.
    async fn delete(&self, path: &RemotePath) -> Result<()>;

    /// Creates a directory and its parents. One that is there already is no error.
    async fn create_directory(&self, path: &RemotePath) -> Result<()>;

    /// The members of a directory, sorted by name.
    async fn list(&self, path: &RemotePath) -> Result<Option<Vec<Member>>>;

    /// Removes a directory only if it is certainly empty.
    async fn remove_directory(&self, path: &RemotePath) -> Result<Removal>;

    /// `None` for a protocol that davkeep does not speak.
    fn links(&self) -> Option<&dyn Links> {
        None
    }

    /// `None` for a protocol without modes and owners.
    fn owners(&self) -> Option<&dyn Owners> {
        None
    }
}

#[async_trait]
pub trait Owners: Send + Sync {
    async fn number(&self, account: Account, name: &str) -> Result<u32>;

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

/// Boot links. Only davkeep has them; with any other server, `create` says so.
#[async_trait]
pub trait Links: Send + Sync {
    async fn create(&self, path: &RemotePath, ttl: Option<&str>, uses: Option<u32>)
    -> Result<Link>;

    /// Makes the link last `ttl` from now. False if it has ended already.
    async fn extend(&self, id: &str, ttl: Option<&str>) -> Result<bool>;

    /// False if the server has no such link. With the token, it does not matter who made the link.
    async fn revoke(&self, id: &str, token: &str) -> Result<bool>;
}

#[derive(serde::Deserialize)]
pub struct Link {
    pub id: String,
    pub url: String,
    pub token: String,
    pub pointer: String,
    pub expires: String,
}

/// The back end that a provider block describes, given as JSON. The conformance suite starts here.
pub fn connect(provider: serde_json::Value) -> std::result::Result<Arc<dyn Remote>, String> {
    let endpoints = crate::endpoint::Endpoints::default();
    let root = crate::framework::Value::object([("path", "/".into())]);
    endpoints
        .configure(&provider.into())
        .and_then(|()| endpoints.place(&root))
        .map(|it| it.remote)
        .map_err(|it| it.summary)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stat {
    pub is_directory: bool,
    pub ownership: Ownership,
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
    /// With its version, if any later write is sure to have another.
    Downloaded(Option<String>),
}

#[derive(Clone, Debug, Default)]
pub struct WriteOptions {
    /// Fail if a file is already there.
    pub create_only: bool,
    /// What is not set here is kept from the old file.
    pub ownership: Ownership,
    /// Makes 0600 the mode of a new file, in place of 0644.
    pub is_secret: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Removal {
    Gone,
    NotEmpty,
    /// The host cannot show that it is empty.
    Unverifiable,
    /// It looks empty, but the host would not remove it.
    Refused,
}

/// How long to wait for a host, and how often to try again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patience {
    pub(crate) connect: Duration,
    pub(crate) idle: Duration,
    pub(crate) retries: usize,
}
