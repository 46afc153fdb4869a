//! The configuration file.

mod boot;
mod file;
mod limits;
mod parse_error;
mod rules;
mod values;

pub(crate) use file::Config;
pub(crate) use limits::Limits;
pub(crate) use rules::{Access, CERT, Rules, USER};
pub(crate) use values::check_listen_address;
