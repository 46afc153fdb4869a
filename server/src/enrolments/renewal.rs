//! Which of a host's certificates works, and how it gets the next.
//!
//! A renewal makes a pending successor. The old certificate works until that is first used, so a
//! lost reply strands no host. After that, the old one can only be in the hands of someone else.

use std::time::Duration;

use davkeep_certs::RequestedKey;
use rustls::pki_types::CertificateDer;

use super::certificate::HostCertificate;
use super::error::EnrolmentError;
use super::record::Enrolment;
use super::table::Enrolments;
use crate::access::Identity;

impl Enrolments {
    /// Whether this is the certificate that its host already uses. It does not block.
    pub(crate) fn is_current(&self, identity: &Identity) -> bool {
        let Some(enrolment) = identity.enrolment().and_then(|id| self.get(id)) else {
            return false;
        };
        has_serial(&enrolment.current, identity)
            && !enrolment.may_lack_new_ca
            && !self.is_unsaved(&enrolment.id)
    }

    /// For a host that has been admitted: whether it has used a newer certificate since.
    pub(crate) fn is_replaced(&self, identity: &Identity) -> bool {
        let enrolment = identity.enrolment().and_then(|id| self.get(id));
        enrolment.is_some_and(|enrolment| !has_serial(&enrolment.current, identity))
    }

    /// Makes this the certificate that its host uses, unless a newer one has replaced it.
    pub(crate) fn admit(&self, identity: &Identity) -> Result<(), EnrolmentError> {
        let _changing = self.begin_change();
        let shown = HostCertificate::new(identity.chain[0].clone())?;
        let tag = shown.summary.enrolment.as_ref();
        let tag = tag.ok_or(EnrolmentError::NotEnrolled)?;
        let name = &identity.rights.caller.name;
        let serial = &identity.serial;
        let mut enrolment = match self.get(&tag.id) {
            Some(known) => Enrolment::clone(&known),
            None => Enrolment::recovered(name, tag),
        };
        let is_first_use = std::mem::take(&mut enrolment.may_lack_new_ca);

        if has_serial(&enrolment.current, identity) {
            // Another request was quicker, or the record has yet to be written.
            if is_first_use || self.is_unsaved(&enrolment.id) {
                self.save_or_keep(enrolment);
            }
            return Ok(());
        }
        if has_serial(&enrolment.pending, identity) {
            tracing::info!({ name, serial = %serial }, "host uses its new certificate");
        } else if *serial > enrolment.newest_serial {
            tracing::warn!(
                { name, serial = %serial },
                "a host has a certificate that the state folder has no record of, as happens after \
                 a restore; it is let in, but check its groups"
            );
            enrolment.newest_serial = serial.clone();
        } else {
            return Err(EnrolmentError::Replaced);
        }
        enrolment.current = Some(shown);
        enrolment.pending = None;
        self.save_or_keep(enrolment);
        Ok(())
    }

    /// Makes the pending successor of the host's certificate, in place of any earlier one. The same
    /// key gets the same certificate again, in case a reply was lost.
    pub(crate) fn renew(
        &self,
        identity: &Identity,
        key: &RequestedKey,
        lifetime: Duration,
    ) -> Result<CertificateDer<'static>, EnrolmentError> {
        let _changing = self.begin_change();
        let enrolment = identity.enrolment().and_then(|id| self.get(id));
        let enrolment = enrolment.ok_or(EnrolmentError::NotEnrolled)?;
        if !has_serial(&enrolment.current, identity) {
            return Err(EnrolmentError::Replaced);
        }
        let has_key = |certificate: &&HostCertificate| key.is_key_of(&certificate.summary);
        if enrolment.current.iter().any(|current| has_key(&current)) {
            return Err(EnrolmentError::SameKey);
        }
        if let Some(pending) = enrolment.pending.as_ref().filter(has_key)
            && !pending.has_expired()
        {
            return Ok(pending.der.clone());
        }

        let mut enrolment = Enrolment::clone(&enrolment);
        let successor = self.sign(&mut enrolment, key, lifetime)?;
        enrolment.pending = Some(successor.clone());
        self.save_or_keep(enrolment);
        Ok(successor.der)
    }
}

fn has_serial(certificate: &Option<HostCertificate>, identity: &Identity) -> bool {
    certificate
        .as_ref()
        .is_some_and(|certificate| certificate.summary.serial == identity.serial)
}
