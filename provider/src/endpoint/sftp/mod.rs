//! The `sftp` block, and the connection that it describes.

mod block;
mod connect;
mod private_key;

pub(crate) use block::SftpBlock;
pub(super) use connect::connect;
