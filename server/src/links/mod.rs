//! Boot links. Each is kept in a file of its own in the state folder.

mod link;
mod manager;

pub(crate) use link::Link;
pub(crate) use manager::{LinkError, Links};
