//! Turns the endpoint blocks of the provider and of a resource into a back end.

mod address;
mod attributes;
mod blocks;
mod credentials;
mod diagnostics;
mod endpoints;
mod expiry;
mod location;
mod place;
mod sftp;
mod text_or_file;
mod timeouts;
mod webdav;

pub(crate) use address::EndpointUrl;
pub(crate) use blocks::{EndpointBlocks, ProviderConfig};
pub(crate) use endpoints::Endpoints;
pub(crate) use location::LocationConfig;
pub(crate) use place::ConnectedPlace;
pub(crate) use text_or_file::local_path;
pub(crate) use timeouts::duration;
