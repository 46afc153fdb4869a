//! The served folder. Access stays inside it, and each change is atomic and durable.
//!
//! Every path is resolved from the root, one name at a time. No symbolic link is
//! followed. All calls here block unless they say otherwise, so run them through [`Store::run`].

mod entry;
mod error;
mod folder;
mod open_file;
mod path;
mod permissions;
mod remove;
mod root;
mod sidecars;
mod small_files;
mod transfer;
mod upload;
mod walk;
mod writer;

pub(crate) use entry::Entry;
pub(crate) use error::PartlyDone;
pub(crate) use folder::InitialMode;
pub(crate) use open_file::OpenFile;
pub(crate) use path::{PathError, PathMap, StorePath};
pub(crate) use permissions::{GROUP_AND_OTHERS, PRIVATE, mode_without_acl};
pub(crate) use root::{RootUnavailable, Store, Tree};
pub(crate) use sidecars::{Property, Sidecars};
pub(crate) use upload::Upload;
pub(crate) use writer::StoreWriter;
