//! Searches what Terraform leaves behind for a secret, however it is wrapped.

mod archive;
mod decoder;
mod escapes;
mod forms;
mod json;
mod layout;
mod msgpack;
mod needles;
mod parts;
mod report;
mod scan;
mod search;
mod secret;

pub use report::{Leak, Report, Skipped};
pub use scan::Scan;
pub use secret::Secret;
