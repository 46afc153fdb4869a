//! Searches what Terraform leaves behind for a secret, however it is encoded.

mod archive;
mod base64_runs;
mod decoder;
mod escapes;
mod forms;
mod json;
mod layout;
mod msgpack;
mod needles;
mod report;
mod scan;
mod search;
mod secret;

pub use report::{Leak, Report};
pub use scan::Scan;
pub use secret::Secret;
