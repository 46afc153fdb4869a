//! Who is calling, and what they may do.

mod caller;
mod issuers;
mod passwords;
mod policy;
mod realms;
mod rejected;
mod rights;
mod throttle;
pub(crate) mod token;
mod verifier;

pub(crate) use caller::Caller;
pub(crate) use issuers::NotPermitted;
pub(crate) use passwords::{Credentials, PasswordError, Passwords};
pub(crate) use policy::Policy;
pub(crate) use realms::Realm;
pub(crate) use rejected::RejectedCertificate;
pub(crate) use rights::{Denied, Rights, RightsCache};
pub(crate) use throttle::Throttle;
pub(crate) use verifier::{Identity, OwnCertificate, Verifier};
