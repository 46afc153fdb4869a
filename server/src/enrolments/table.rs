//! The enrolments as the running server holds them, with each host's certificates and key.
//!
//! A renewal makes a pending successor. The old certificate works until that is first used, so a
//! lost reply strands no host. After that, the old one can only be in the hands of someone else.
//!
//! An enrolment's first key is final. Otherwise a copy of the host's certificate would be enough to
//! have its secrets sealed to another key.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use davkeep_certs::{RequestedKey, Summary};
use parking_lot::{Mutex, MutexGuard, RwLock};
use rustls::pki_types::CertificateDer;

use super::invitations::EnrolmentError;
use super::record::{Enrolment, FOLDER, HostCertificate};
use crate::access::{Caller, OwnCertificate, Policy, Rights, VerifiedClient};
use crate::state::State;

/// Calls that change an enrolment block.
pub(crate) struct Enrolments {
    pub(super) state: State,
    by_id: RwLock<HashMap<String, Arc<Enrolment>>>,
    /// The IDs of those that have changed in memory, but could not be written.
    unsaved: RwLock<HashSet<String>>,
    changing: Mutex<()>,
}

impl Enrolments {
    pub(crate) fn load(state: &State) -> crate::error::Result<Self> {
        let mut by_id = HashMap::new();
        for enrolment in state.load_each::<Enrolment>(FOLDER)? {
            by_id.insert(enrolment.id.clone(), Arc::new(enrolment));
        }
        Ok(Self {
            state: state.clone(),
            by_id: RwLock::new(by_id),
            unsaved: RwLock::default(),
            changing: Mutex::default(),
        })
    }

    /// The rights that a caller would have now, if it came with this certificate.
    pub(crate) fn rights_of(
        &self,
        caller: &Caller,
        certificate: Option<&OwnCertificate>,
        policy: &Policy,
    ) -> Arc<Rights> {
        let id = certificate.and_then(|certificate| certificate.enrolment.as_deref());
        let groups = id.and_then(|id| self.get(id)).map(|own| own.groups.clone());
        policy
            .rights
            .of_host(caller.clone(), groups.unwrap_or_default())
    }

    /// The certificate in use for each name that is enrolled and not revoked. If a name has several
    /// enrolments, it is the one that lasts longest.
    pub(crate) fn hosts(&self, policy: &Policy) -> BTreeMap<String, Summary> {
        let mut enrolments = self.all();
        enrolments.retain(|enrolment| !enrolment.is_revoked(policy.verifier.revocations()));
        enrolments.sort_by_key(|enrolment| enrolment.expires());
        let mut hosts = BTreeMap::new();
        for enrolment in enrolments {
            if let Some(current) = &enrolment.current {
                hosts.insert(enrolment.name.clone(), current.summary.clone());
            }
        }
        hosts
    }

    pub(super) fn get(&self, id: &str) -> Option<Arc<Enrolment>> {
        self.by_id.read().get(id).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Enrolment>> {
        self.by_id.read().values().cloned().collect()
    }

    pub(super) fn find(&self, matches: impl Fn(&Enrolment) -> bool) -> Option<Arc<Enrolment>> {
        let by_id = self.by_id.read();
        by_id.values().find(|found| matches(found)).cloned()
    }

    /// Keeps other changes out. So of several requests with one invitation, only one wins.
    pub(super) fn begin_change(&self) -> MutexGuard<'_, ()> {
        self.changing.lock()
    }

    /// Signs the next certificate of an enrolment. The caller puts it into the record.
    pub(super) fn sign(
        &self,
        enrolment: &mut Enrolment,
        key: &RequestedKey,
        lifetime: Duration,
    ) -> Result<HostCertificate, EnrolmentError> {
        let pki = self.state.pki();
        let tag = enrolment.tag();
        let newest = &enrolment.newest_serial;
        let der = pki.issue_to_host(&enrolment.name, &tag, key, lifetime, newest)?;
        let certificate = HostCertificate::new(der)?;
        enrolment.newest_serial = certificate.summary.serial.clone();
        Ok(certificate)
    }

    /// The change counts only once it is on disk.
    pub(super) fn save(&self, enrolment: Enrolment) -> davkeep_disk::Result<Arc<Enrolment>> {
        self.state.save_in(FOLDER, &enrolment.id, &enrolment)?;
        self.unsaved.write().remove(&enrolment.id);
        Ok(self.keep(enrolment))
    }

    /// The change counts even if the disk fails, so that a full disk strands no host. If the server
    /// then forgets the change, it recovers as it does after a restore.
    pub(super) fn save_or_keep(&self, enrolment: Enrolment) {
        let Err(error) = self.save(enrolment.clone()) else {
            return;
        };
        if self.unsaved.write().insert(enrolment.id.clone()) {
            let name = &enrolment.name;
            tracing::error!("{error}; the record of the host {name} is kept in memory for now");
        }
        self.keep(enrolment);
    }

    pub(super) fn is_unsaved(&self, id: &str) -> bool {
        self.unsaved.read().contains(id)
    }

    pub(super) fn remove(&self, ids: &[&str]) -> davkeep_disk::Result<()> {
        self.state.remove_each(FOLDER, ids.iter().copied())?;
        let mut by_id = self.by_id.write();
        for id in ids {
            by_id.remove(*id);
        }
        Ok(())
    }

    fn keep(&self, enrolment: Enrolment) -> Arc<Enrolment> {
        let enrolment = Arc::new(enrolment);
        let mut by_id = self.by_id.write();
        by_id.insert(enrolment.id.clone(), Arc::clone(&enrolment));
        enrolment
    }

    /// Whether this is the certificate that its host already uses. It does not block.
    pub(crate) fn is_current(&self, identity: &VerifiedClient) -> bool {
        let Some(enrolment) = identity.enrolment().and_then(|id| self.get(id)) else {
            return false;
        };
        has_serial(&enrolment.current, identity)
            && !enrolment.may_lack_new_ca
            && !self.is_unsaved(&enrolment.id)
    }

    /// For a host that has been admitted: whether it has used a newer certificate since.
    pub(crate) fn is_replaced(&self, identity: &VerifiedClient) -> bool {
        let enrolment = identity.enrolment().and_then(|id| self.get(id));
        enrolment.is_some_and(|enrolment| !has_serial(&enrolment.current, identity))
    }

    /// Makes this the certificate that its host uses, unless a newer one has replaced it.
    pub(crate) fn admit(&self, identity: &VerifiedClient) -> Result<(), EnrolmentError> {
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
        identity: &VerifiedClient,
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

    /// Whether this key is news. A key that cannot be the host's is logged and refused.
    pub(crate) fn lacks_recipient(
        &self,
        id: &str,
        recipient: &str,
        policy: &Policy,
    ) -> Result<bool, EnrolmentError> {
        let enrolment = self.get(id).ok_or(EnrolmentError::NotEnrolled)?;
        let reason = match &enrolment.recipient {
            Some(first) if first == recipient => return Ok(false),
            None if self.may_have_recipient(&enrolment, recipient, policy) => return Ok(true),
            None => "it is that of a revoked host",
            Some(_) => {
                tracing::warn!(
                    { name = enrolment.name, identity = %id, recipient },
                    "a host shows another key for sealed files than its first, which stays; if \
                     nobody replaced its age.key, this is a possible theft"
                );
                "it is not the one that this host enrolled with"
            }
        };
        Err(EnrolmentError::Invalid(format!(
            "nothing is sealed to this age.key, because {reason}; a new invitation gives a new key"
        )))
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

fn has_serial(certificate: &Option<HostCertificate>, identity: &VerifiedClient) -> bool {
    certificate
        .as_ref()
        .is_some_and(|certificate| certificate.summary.serial == identity.serial)
}
