//! Hosts that keep files: one trait, and a back end for each protocol.

mod backend;
mod content;
mod error;
mod path;
mod retry;
pub(crate) mod sftp;
pub(crate) mod webdav;

pub(crate) use backend::CLEANUP_TASKS;
pub use backend::{
    Account, Member, Owners, Ownership, Probe, Read, Remote, Removal, Stat, WriteOptions,
};
pub(crate) use content::Hasher;
pub use content::{Content, Sha512, Sink};
pub use error::{Error, Result};
pub use path::RemotePath;
pub(crate) use retry::Timeouts;
