//! The state folder: its formats, its lock, and how commands reach a running server through it.

mod connection;
mod digest_keys;
mod folder;
mod lock;
mod records;
mod refresh;
mod running;

pub use connection::Connection;
pub(crate) use digest_keys::DigestKeys;
pub(crate) use folder::State;
pub(crate) use lock::StateLock;
pub(crate) use refresh::RefreshRequest;
pub(crate) use running::RunningServer;
