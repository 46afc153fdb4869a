//! The audit record: JSON lines in the state folder.
//!
//! It has three streams, each with a share of the size. So refusals cannot push out what was let in.

mod entry;
mod log;
mod search;
mod stream;

pub(crate) use entry::{AuditEntry, Subject};
pub(crate) use log::{Audit, AuditError, record_command};
pub(crate) use search::search;
pub use search::{AuditEvent, AuditQuery};
