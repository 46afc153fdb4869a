//! The `webdav` block, and the back end that it describes.

mod block;
mod connect;

pub(crate) use block::WebdavBlock;
pub(super) use block::block_from_environment;
pub(super) use connect::connect;
