//! The resources, data sources and ephemeral resources, and the parts that they share.

pub(crate) mod boot_link;
pub(crate) mod claims;
pub(crate) mod directory;
pub(crate) mod directory_reader;
pub(crate) mod ephemeral_boot_link;
pub(crate) mod file;
pub(crate) mod file_reader;
pub(crate) mod identity;
pub(crate) mod notes;
pub(crate) mod tree;
pub(crate) mod written_urls;

mod difference;
mod link;
mod location;
mod ownership;
pub(crate) mod rollout;
mod saved_plan;
mod stored;
