//! The configuration file.

mod boot;
mod file;
mod groups;
mod hosts;
mod issuer;
mod limits;
mod parse_error;
mod paths;
mod records;
mod rules;
mod values;
mod who;

pub(crate) use file::Config;
pub(crate) use groups::{Groups, check_group_name};
pub(crate) use issuer::Issuer;
pub(crate) use limits::Limits;
pub(crate) use records::{AuditConfig, HistoryConfig};
pub(crate) use rules::{Access, Rules};
pub(crate) use values::check_listen_address;
pub(crate) use who::{CERT, USER};
