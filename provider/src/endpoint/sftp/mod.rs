//! The `sftp` block, and the connection that it describes.

mod block;
mod connect;
mod login;
mod private_key;
mod settings;
mod ssh_config;

pub(crate) use block::SftpBlock;
pub(super) use connect::connect;
