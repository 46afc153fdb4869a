//! The WebDAV back end. It needs only what Apache, nginx and rclone all offer.

mod backend;
mod directories;
mod explain;
mod files;
mod mode;
mod propfind;
mod removal;
mod server;

pub(crate) use backend::Webdav;
