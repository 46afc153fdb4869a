use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use davkeep_client::network::{Mac, Network};
use davkeep_client::routes;
use serde::{Deserialize, Serialize};

use crate::access::{Caller, OwnCertificate, Policy, token};
use crate::enrolments::Enrolments;
use crate::store::StorePath;

/// A machine may fetch its pointer several times as it boots. Older tokens than these end.
const MAX_LATER_TOKENS: usize = 64;
/// How long a link is kept that expired unused, so that a plan can warn of it.
const KEPT_IF_UNUSED: Duration = Duration::from_secs(30 * 86_400);

/// The names of its fields are stored in the state folder.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Link {
    /// Names the link in URLs and logs. It is no secret.
    pub(crate) id: String,
    pub(crate) path: StorePath,
    pub(crate) creator: Caller,
    /// The certificate with which it was made, if that is one of ours.
    pub(crate) certificate: Option<OwnCertificate>,
    /// Of the token that its creator got. After a rearm, that can only revoke the link.
    pub(crate) token_sha256: String,
    pub(crate) uses_left: u32,
    /// When it was made, or last rearmed.
    #[serde(with = "humantime_serde")]
    pub(crate) created: SystemTime,
    #[serde(with = "humantime_serde")]
    pub(crate) expires: SystemTime,
    pub(crate) mac: Option<Mac>,
    pub(crate) from: Option<Network>,
    /// How many fetches it was made for. Links of the first release lack this.
    pub(crate) uses: Option<u32>,
    #[serde(default)]
    pub(crate) is_rearmed: bool,
    /// Of the tokens that came with a pointer, or with a rearm.
    #[serde(default)]
    pub(crate) later_tokens_sha256: Vec<String>,
}

impl Link {
    /// Whether this token opens the link, for as long as that is not dead.
    pub(crate) fn has_token(&self, token: &str) -> bool {
        (self.was_made_with(token) && !self.is_rearmed)
            || self.later_tokens_sha256.contains(&token::hash(token))
    }

    pub(crate) fn was_made_with(&self, token: &str) -> bool {
        self.token_sha256 == token::hash(token)
    }

    pub(crate) fn admits(&self, address: IpAddr) -> bool {
        self.from.is_none_or(|network| network.contains(address))
    }

    pub(crate) fn add_token(&mut self, token: &str) {
        if self.later_tokens_sha256.len() == MAX_LATER_TOKENS {
            self.later_tokens_sha256.remove(0);
        }
        self.later_tokens_sha256.push(token::hash(token));
    }

    /// Gives it its uses and its life again, and ends every token.
    pub(crate) fn rearm(&mut self, longest_life: Duration) {
        let life = self
            .expires
            .duration_since(self.created)
            .unwrap_or_default();
        self.created = SystemTime::now();
        self.expires = self.created + life.min(longest_life);
        self.uses_left = self.uses.unwrap_or(1);
        self.is_rearmed = true;
        self.later_tokens_sha256.clear();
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
        if self.has_expired() {
            return Some("it has expired");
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
        if self.mac.is_some_and(|mac| rights.require_mac(mac).is_err()) {
            return Some("its creator has lost the right to that MAC");
        }
        None
    }

    /// A link with a MAC is kept until it is revoked, so that it can be rearmed for a reinstall.
    pub(crate) fn is_past_rearming(&self) -> bool {
        self.mac.is_none() && self.has_expired()
    }

    /// When the server forgets it, unless it has a MAC.
    pub(super) fn kept_until(&self) -> SystemTime {
        if self.uses == Some(self.uses_left) {
            self.expires + KEPT_IF_UNUSED
        } else {
            self.expires
        }
    }

    pub(super) fn is_gone(&self) -> bool {
        self.mac.is_none() && self.kept_until() <= SystemTime::now()
    }

    pub(crate) fn url(&self, boot_url: &str) -> String {
        format!("{boot_url}{}", routes::member(routes::LINKS, &self.id))
    }

    pub(crate) fn has_expired(&self) -> bool {
        self.expires <= SystemTime::now()
    }
}
