//! What runs on a host, against the real server.

mod crashes;
mod enrolment;
pub(crate) mod fleet;
pub(crate) mod pull;
mod renewal;
mod sealed;
