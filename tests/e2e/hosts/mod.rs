//! What runs on a host, against the real server.

mod crashes;
mod enrolment;
pub(crate) mod fleet;
pub(crate) mod pull;
mod pull_folders;
mod pull_watching;
mod renewal;
mod renewal_watching;
mod sealed;
