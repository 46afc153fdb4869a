//! Who is calling, and what they may do.

mod certificates;
mod passwords;
mod realms;
mod rules;
mod throttle;

pub(crate) use certificates::{Identity, OwnCertificate, Refused, Verifier};
pub(crate) use passwords::Passwords;
pub(crate) use realms::Realm;
pub(crate) use rules::{Rights, Rules};
pub(crate) use throttle::Throttle;

use std::fmt;

use serde::{Deserialize, Serialize};

/// The realm of the built-in CA.
pub(crate) const CERT: &str = "cert";
/// The realm of passwords.
pub(crate) const USER: &str = "user";

/// Someone who has proved who they are. Equal names in two realms are strangers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Caller {
    /// [`CERT`], [`USER`], or the name of an outside CA.
    pub(crate) realm: String,
    pub(crate) name: String,
}

impl Caller {
    pub(crate) fn is_admin(&self) -> bool {
        self.realm == CERT && self.name == davkeep_certs::ADMIN
    }
}

/// An outside CA can put anything into a name, so it is escaped.
impl fmt::Display for Caller {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.realm, self.name.escape_debug())
    }
}
