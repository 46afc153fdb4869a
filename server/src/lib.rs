//! A WebDAV server behind mutual TLS that makes its own certificates.
//!
//! ```
//! let server = davkeep::Server::builder().start()?;
//! assert!(server.url().starts_with("https://127.0.0.1:"));
//! assert!(server.connection().client_cert.is_file());
//! drop(server); // stops it, and removes its folders
//! # Ok::<(), davkeep::Error>(())
//! ```

mod address;
mod builder;
mod connection;
mod dav;
mod download;
mod error;
mod limits;
mod listener;
mod reply;
mod server;
mod site;
mod state;
mod store;
mod tls;
mod upkeep;

pub use builder::Builder;
pub use connection::Connection;
pub use error::{Error, Result};
pub use server::Server;
