//! WebDAV locks. They expire, and each is kept in a file of its own in the state folder.

mod lock;
mod manager;
mod table;

pub(crate) use lock::Lock;
pub(crate) use manager::{LockError, Locks, Scope};
