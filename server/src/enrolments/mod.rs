//! Enrolments. Each is one invitation, and every certificate that comes of it.
//!
//! The running server alone writes their records, one file each in the state folder.

mod invitations;
mod record;
mod stored;
mod table;

pub(crate) use invitations::{EnrolmentError, NewInvitation, Requester};
pub(crate) use record::Enrolment;
pub use stored::OpenInvitation;
pub(crate) use stored::StoredEnrolments;
pub(crate) use table::Enrolments;
