//! Who is calling, and what they may do.

mod former_groups;
mod passwords;
mod realms;
mod rights;
pub(crate) mod token;
mod verifier;

pub(crate) use passwords::{Credentials, PasswordError, Passwords, Throttle};
pub(crate) use realms::Realm;
pub(crate) use rights::{Caller, Denied, NotPermitted, Rights, RightsCache};
pub(crate) use verifier::{
    OwnCas, OwnCertificate, Policy, RejectedCertificate, VerifiedClient, Verifier,
};

pub(crate) use former_groups::FormerGroups;
