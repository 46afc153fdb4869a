pub(crate) mod config_files;
pub(crate) mod reloader;
pub(crate) mod trust;
pub(crate) mod watch;
pub(crate) use config_files::Files;
pub(crate) use reloader::{Reloader, run};
