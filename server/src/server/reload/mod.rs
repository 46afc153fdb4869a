//! Keeps a running server's settings current. They change with renewals, revocations, edits of the
//! files that the configuration names, and reloads.

mod config_files;
mod reloader;
mod trust;

pub(super) use config_files::ConfigFiles;
pub(super) use reloader::{Reloader, run};
