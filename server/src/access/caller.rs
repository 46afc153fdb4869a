use std::fmt;

use serde::{Deserialize, Serialize};

use crate::config::CERT;

/// Someone who has proved who they are. The same name in two realms means two callers.
///
/// The names of its fields are stored in the state folder.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Caller {
    /// `cert`, `user`, or the name of an outside CA.
    pub(crate) realm: String,
    pub(crate) name: String,
}

impl Caller {
    /// A client of our own CA.
    pub(super) fn with_certificate(name: &str) -> Self {
        Self {
            realm: CERT.to_owned(),
            name: name.to_owned(),
        }
    }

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
