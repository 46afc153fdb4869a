//! Reads an ssh_config file as OpenSSH does. What cannot be done the same way is an error that
//! names its line.
//!
//! The parser is our own, because the crates differ from ssh in quotes, comments and `Match`.

mod host_config;
mod include;
mod line;

pub(super) use host_config::HostConfig;
pub(super) use line::Line;
