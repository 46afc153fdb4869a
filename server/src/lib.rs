//! A WebDAV server behind mutual TLS that makes its own certificates.
//!
//! ```
//! let server = davkeep::Server::builder().start()?;
//! assert!(server.url().starts_with("https://127.0.0.1:"));
//! assert!(server.connection().client_cert.is_file());
//! drop(server); // stops it, and removes its folders
//! # Ok::<(), davkeep::Error>(())
//! ```

mod access;
mod audit;
mod config;
mod enrolments;
mod error;
mod files;
mod history;
mod http;
pub mod intercept;
mod links;
mod locks;
mod net;
mod reports;
mod routes;
mod server;
mod state;
mod store;

pub use audit::{AuditEvent, AuditQuery};
pub use davkeep_certs::{CertificateRecord, Issued, Summary};
pub use enrolments::OpenInvitation;
pub use error::{Error, Result};
pub use history::Version;
pub use server::{Builder, Certificates, Records, Server};
pub use state::Connection;
