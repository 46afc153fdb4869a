//! `resource "remotefs_identity"`: one enrolment of a host, from its invitation to its revocation.

mod import;
mod model;
mod namesakes;
mod refresh;
mod resource;

pub(crate) use resource::HostIdentity;
