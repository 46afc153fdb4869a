//! Modes and owners, for the protocols that have them.

use async_trait::async_trait;

use super::error::Result;
use super::path::RemotePath;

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
