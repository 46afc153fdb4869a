//! The one way to change a served file: [`Files::change`].

mod change;
mod content;
mod operation;
mod removals;
mod request;
mod service;
mod trees;

pub(crate) use change::{Change, Depth, Destination, NewLock, Outcome, PropertyEdit};
pub(crate) use content::{Content, Digests, KeptUploads, WantedMode};
pub(crate) use request::{
    Condition, ConditionList, FileError, FileRequest, Preconditions, Test, VersionCheck,
    check_path_length,
};
pub(crate) use service::{Files, Watch, Watchers};

pub(crate) use trees::View;
