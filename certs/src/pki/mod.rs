//! The private CAs of a state folder, and the certificates that the server keeps for itself.
//!
//! ```text
//! ca/<n>/ca.crt, ca.key    one folder per CA; the highest number is the newest
//! ca.crt                   all of them, for clients to trust
//! server.crt, server.key
//! admin.crt, admin.key
//! issued/<serial>.crt      every client certificate
//! revoked/<serial>         an empty file for each that is revoked
//! revoked/<name>+<time>    an empty file: all that the name was issued until this Unix time, in milliseconds
//! ```

mod clients;
mod folder;
mod own;
mod revocation;
mod rotation;

pub use clients::{Issued, Record, is_valid_name};
pub use folder::{ADMIN, Lifetimes, Pki};
pub use own::ServerCertificate;
pub use revocation::Revocations;
