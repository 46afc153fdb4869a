//! WebDAV, classes 1 and 2.

mod adapter;
mod delegated;
mod dispatch;
mod folder_page;
mod get;
mod if_header;
mod live_properties;
mod lock_xml;
mod patch;
mod propfind;
mod proppatch;
mod put;
mod request;
mod transfer;
mod xml;

pub(super) use dispatch::handle;
