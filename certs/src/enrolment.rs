//! What a host's certificate says about its enrolment.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const URI_PREFIX: &str = "urn:davkeep:enrolment:";

/// It is stored as a URI among the certificate's alternative names. With it, a server that was
/// restored from a backup can make the enrolment's record again.
#[derive(Clone, Debug, PartialEq)]
pub struct EnrolmentTag {
    pub id: String,
    /// The realm and the name of the client that made the invitation.
    pub creator_realm: String,
    pub creator_name: String,
}

impl EnrolmentTag {
    pub(crate) fn to_uri(&self) -> String {
        let parts = [&self.id, &self.creator_realm, &self.creator_name];
        let parts = parts.map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC).to_string());
        format!("{URI_PREFIX}{}", parts.join(":"))
    }

    pub(crate) fn from_uri(uri: &str) -> Option<Self> {
        let mut parts = uri.strip_prefix(URI_PREFIX)?.split(':');
        let mut next = || Some(percent_decode_str(parts.next()?).decode_utf8().ok()?.into());
        Some(Self {
            id: next()?,
            creator_realm: next()?,
            creator_name: next()?,
        })
    }
}
