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
mod sensitive;

pub use report::{Leak, LeakKind, Report};
pub use scan::Scan;
pub use secret::Secret;
#[cfg(unix)]
pub(crate) use secret::{MIN_LENGTH, texts_of_json, texts_of_msgpack};
#[cfg(unix)]
pub(crate) use sensitive::Packed;
