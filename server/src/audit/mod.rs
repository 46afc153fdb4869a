//! The audit record: JSON lines in the state folder.
//!
//! It has three streams, each with a share of the size. So refusals cannot push out what was let in.

mod commands;
mod event;
mod log;
mod search;
mod stream;
mod trail;

pub(crate) use commands::record_command;
pub use event::AuditEvent;
pub(crate) use log::{Audit, AuditError};
pub use search::AuditQuery;
pub(crate) use search::search;
pub(crate) use trail::{Subject, Trail};
