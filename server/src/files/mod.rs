//! The one way to change a served file: [`Files::change`].

mod change;
mod checks;
mod content;
mod digests;
mod error;
mod kept_uploads;
mod mode;
mod operation;
mod path_locks;
mod preconditions;
mod properties;
mod request;
mod service;
mod watchers;

pub(crate) use change::{Change, Depth, Destination, NewLock, Outcome};
pub(crate) use content::Content;
pub(crate) use digests::Digests;
pub(crate) use error::FileError;
pub(crate) use kept_uploads::KeptUploads;
pub(crate) use mode::WantedMode;
pub(crate) use preconditions::{Condition, ConditionList, Preconditions, Test, VersionCheck};
pub(crate) use properties::PropertyEdit;
pub(crate) use request::{FileRequest, check_path_length};
pub(crate) use service::Files;
pub(crate) use watchers::Watch;
