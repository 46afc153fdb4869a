//! The state folder: its formats, its lock, and how commands reach a running server through it.

mod digest_keys;
mod folder;
mod local_login;
mod lock;
mod running;

pub(crate) use digest_keys::DigestKeys;
pub(crate) use folder::State;
pub(crate) use local_login::LocalLogin;
pub(crate) use lock::{RefreshRequest, StateLock};
pub use running::Connection;
pub(crate) use running::RunningServer;
