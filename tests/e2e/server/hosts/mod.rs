//! The server's side of enrolment. These tests speak EST themselves, without the agent.

mod groups;
mod invitations;
mod issuers;
mod renewal;
pub(crate) mod support;
mod waiting;
