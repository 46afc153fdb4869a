//! What runs on a host, against the real server.

mod changes;
mod configuration;
mod convergence;
mod crashes;
mod delivery;
mod enrolment;
pub(crate) mod fleet;
mod model;
pub(crate) mod pull;
pub(crate) mod removals;
mod renewal;
mod rollouts;
mod sealed;
mod slow;
