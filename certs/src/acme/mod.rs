//! Gets and renews the server's public certificate (RFC 8555). It is never used for clients.

mod account;
mod config;
mod dns_hook;
mod error;
mod files;
mod manager;
mod order;
mod proofs;
mod retry;
mod schedule;

pub use config::{Challenge, Config, ExternalAccount};
pub use manager::Acme;
pub use proofs::{ALPN, Proofs};
