//! Listeners, TLS, connections, and the threads that serve them.

mod connection;
mod fragment;
mod listeners;
mod registry;
mod session;
mod shared;
mod socket;
mod threads;
mod tls;

pub(crate) use connection::accept;
pub(crate) use listeners::{ListenOptions, Listener, Listeners, is_loopback};
pub(crate) use registry::Registry;
pub(crate) use shared::{Shared, Snapshot};
pub(crate) use threads::{Budget, Threads};
pub(crate) use tls::{ExternalCertificate, Tls, covers_host};
