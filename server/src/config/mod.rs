//! The configuration file.

mod file;
mod rules;
mod sections;

pub(crate) use file::Config;
pub(crate) use rules::{Access, CERT, Groups, Issuer, Rules, USER, check_group_name};
pub(crate) use sections::{AuditConfig, HistoryConfig, Limits, check_listen_address};
