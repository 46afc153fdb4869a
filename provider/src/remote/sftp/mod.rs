//! The SFTP back end.

mod accounts;
mod anchors;
mod attributes;
mod backend;
mod channel;
mod connection;
mod explain;
mod handler;
mod handles;
mod handshake;
mod host_key;
mod known_hosts;
mod login;
mod session;
mod socket;
mod sshfp;
mod temporary;
mod trust;
mod upload;
mod waiting;

pub(crate) use anchors::Anchors;
pub(crate) use backend::Sftp;
pub(crate) use connection::{Connection, Hop};
pub(crate) use host_key::PinnedKey;
pub(crate) use known_hosts::KnownHosts;
pub(crate) use login::{AgentSocket, Login};
pub(crate) use socket::Socket;
pub(crate) use sshfp::SshfpResolver;
pub(crate) use trust::Trust;
