use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::access::{Caller, OwnCertificate, Policy, token};
use crate::enrolments::Enrolments;
use crate::store::StorePath;

/// The names of its fields are stored in the state folder.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Link {
    /// Names the link in URLs and logs. It is no secret.
    pub(crate) id: String,
    pub(crate) path: StorePath,
    pub(crate) creator: Caller,
    /// The certificate with which it was made, if that is one of ours.
    pub(crate) certificate: Option<OwnCertificate>,
    pub(crate) token_sha256: String,
    pub(crate) uses_left: u32,
    #[serde(with = "humantime_serde")]
    pub(crate) created: SystemTime,
    #[serde(with = "humantime_serde")]
    pub(crate) expires: SystemTime,
}

impl Link {
    pub(crate) fn has_token(&self, token: &str) -> bool {
        self.token_sha256 == token::hash(token)
    }

    /// Why its token no longer works, or `None` if it does.
    ///
    /// A link lasts only while its creator could make it again.
    pub(crate) fn why_dead(
        &self,
        policy: &Policy,
        enrolments: &Enrolments,
    ) -> Option<&'static str> {
        let creator = &self.creator;
        if self.uses_left == 0 {
            return Some("it is used up");
        }
        if let Some(certificate) = &self.certificate {
            if policy.verifier.is_revoked(&creator.name, certificate) {
                return Some("the certificate that made it is revoked");
            }
            if policy.verifier.is_retired(certificate) {
                return Some("the CA of the certificate that made it is retired");
            }
        }
        if policy.has_lost_password(creator) {
            return Some("its creator no longer has a password");
        }
        let rights = enrolments.rights_of(creator, self.certificate.as_ref(), policy);
        if !rights.may_write(&self.path) {
            return Some("its creator has lost the right to write the file");
        }
        None
    }

    pub(super) fn has_expired(&self) -> bool {
        self.expires <= SystemTime::now()
    }
}
