//! The `webdav` block, and the back end that it describes.

mod block;
mod connect;
mod environment;

pub(crate) use block::WebdavBlock;
pub(super) use connect::connect;
pub(super) use environment::block_from_environment;
