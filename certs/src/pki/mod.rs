//! The private CAs of a state folder, and the certificates that the server keeps for itself.
//!
//! ```text
//! ca/<n>/ca.crt, ca.key    one folder per CA; the highest number is the newest
//! ca.crt                   all of them, for clients to trust
//! server.crt, server.key
//! admin.crt, admin.key
//! issued/<serial>.crt      every client certificate, except those of enrolled hosts
//! revoked/<serial>         an empty file for each that is revoked
//! revoked/<name>+<time>    an empty file that revokes all certificates issued to the name up to
//!                          this Unix time, in milliseconds
//! revoked/<name>=<id>      an empty file that revokes one enrolment, with all its certificates
//! ```

mod clients;
mod flawed;
mod folder;
mod hosts;
mod name;
mod own;
mod records;
mod request;
mod revocation;
mod revoked;
mod rotation;

pub use clients::Issued;
pub use flawed::Flaw;
pub use folder::Pki;
pub use name::{ADMIN, check_name, is_valid_name};
pub use own::{Lifetimes, ServerCertificate};
pub use records::Record;
pub use request::RequestedKey;
pub use revoked::Revocations;
