//! The served folder. Access stays inside it, and each change is atomic and durable.
//!
//! Every path is resolved from the root's descriptor, one name at a time. No symbolic link is
//! followed. All calls here block unless they say otherwise, so run them through [`Store::run`].

mod clock;
mod copy;
mod entry;
mod error;
mod folder;
mod folder_lock;
mod list;
mod names;
mod old_versions;
mod path;
mod path_map;
mod permissions;
mod properties;
mod read;
mod recovery;
mod remove;
mod root;
mod sidecars;
mod transfer;
mod upload;
mod walk;
mod writer;

pub(crate) use entry::Entry;
pub(crate) use error::PartlyDone;
pub(crate) use folder::InitialMode;
pub(crate) use path::{PathError, StorePath};
pub(crate) use path_map::PathMap;
pub(crate) use permissions::{GROUP_AND_OTHERS, PRIVATE, mode_without_acl};
pub(crate) use read::OpenFile;
pub(crate) use root::Store;
pub(crate) use sidecars::{Property, Sidecars};
pub(crate) use upload::Upload;
pub(crate) use writer::StoreWriter;
