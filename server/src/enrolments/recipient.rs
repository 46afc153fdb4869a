//! A host's public key for sealed files.
//!
//! An enrolment's first key is final. Otherwise a copy of the host's certificate would be enough to
//! have its secrets sealed to another key.

use super::record::Enrolment;
use super::table::Enrolments;
use crate::access::Policy;

impl Enrolments {
    /// Whether [`set_recipient`](Self::set_recipient) would take this key. It logs a key that it
    /// would refuse, and does not block.
    pub(crate) fn takes_recipient(&self, id: &str, recipient: &str, policy: &Policy) -> bool {
        let Some(enrolment) = self.get(id) else {
            return false;
        };
        let Some(first) = &enrolment.recipient else {
            return self.may_have_recipient(&enrolment, recipient, policy);
        };
        if first != recipient {
            tracing::warn!(
                { name = enrolment.name, identity = %id, recipient },
                "a host shows another key for sealed files than its first, which stays; if nobody \
                 replaced its age.key, this is a possible theft"
            );
        }
        false
    }

    /// For a host that enrolled without a key, or whose key was lost in a restore.
    pub(crate) fn set_recipient(&self, id: &str, recipient: String) {
        let _changing = self.begin_change();
        if let Some(known) = self.get(id).filter(|known| known.recipient.is_none()) {
            tracing::info!({ name = known.name, recipient }, "host has a key for sealed files");
            let mut enrolment = Enrolment::clone(&known);
            enrolment.recipient = Some(recipient);
            self.save_or_keep(enrolment);
        }
    }

    /// The key of a revoked host may be in a thief's hands, so it never comes back.
    pub(super) fn may_have_recipient(&self, host: &Enrolment, key: &str, policy: &Policy) -> bool {
        let revoked = self.find(|other| {
            other.recipient.as_deref() == Some(key)
                && other.is_revoked(policy.verifier.revocations())
        });
        if revoked.is_some() {
            tracing::warn!(
                { name = host.name, identity = %host.id },
                "a host shows the age.key of a revoked one, so nothing is sealed to it; delete \
                 that file, and invite the host again"
            );
        }
        revoked.is_none()
    }
}
