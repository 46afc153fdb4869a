//! The WebDAV back end. It needs only what Apache, nginx and rclone all offer.

mod api;
mod backend;
mod client;
mod directories;
mod explain;
mod files;
mod mode;
mod propfind;
mod removal;
mod reply;
mod request;
mod server;
mod status;

pub(crate) use api::ApiTransport;
pub(crate) use backend::Webdav;
pub(crate) use client::ClientConfig;
