//! A WebDAV server behind mutual TLS that makes its own certificates.
//!
//! ```
//! let server = davkeep::Server::builder().start()?;
//! assert!(server.url().starts_with("https://127.0.0.1:"));
//! assert!(server.connection().client_cert.is_file());
//! drop(server); // stops it, and removes its folders
//! # Ok::<(), davkeep::Error>(())
//! ```

#![forbid(unsafe_code)]

mod access;
mod access_log;
mod address;
mod administration;
mod body;
mod boot;
mod budget;
mod builder;
mod config;
mod connection;
mod dav;
mod doors;
mod download;
mod error;
mod folders;
mod listener;
mod reply;
mod router;
mod server;
mod site;
mod state;
mod status;
mod store;
mod tenancy;
mod threads;
mod tls;
mod upkeep;

pub use administration::Certificates;
pub use builder::Builder;

pub use connection::Connection;
pub use davkeep_certs::{Issued, Record, Summary};
pub use error::{Error, Result};
pub use server::Server;
