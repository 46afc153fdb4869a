//! Listeners, TLS, connections, and the threads that serve them.

mod accept;
mod activity;
mod address;
mod budget;
mod connection;
mod fragment;
mod handshake;
mod listeners;
mod registry;
mod session;
mod shared;
mod socket;
mod threads;
mod tls;

pub(crate) use accept::accept;
pub(crate) use budget::Budget;
pub(crate) use listeners::{ListenOptions, Listener, Listeners};
pub(crate) use registry::Registry;
pub(crate) use shared::{Shared, Snapshot};
pub(crate) use threads::Threads;
pub(crate) use tls::{ExternalCertificate, Tls, covers_host};
