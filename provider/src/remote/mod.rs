//! Hosts that keep files: one trait, and a back end for each protocol.

mod backend;
mod cleanup;
mod content;
mod error;
mod ownership;
mod path;
mod retry;
pub(crate) mod sftp;
mod sink;
mod timeouts;
pub(crate) mod webdav;

pub use backend::{Member, Probe, Read, Remote, Removal, Stat, WriteOptions};
pub(crate) use cleanup::CLEANUP_TASKS;
pub use content::{Content, Sha512};
pub use error::{Error, Result};
pub use ownership::{Account, Owners, Ownership};
pub use path::RemotePath;
pub(crate) use sink::Hasher;
pub use sink::Sink;
pub(crate) use timeouts::Timeouts;
