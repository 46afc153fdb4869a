//! The enrolments as the running server holds them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use davkeep_certs::{RequestedKey, Summary};
use parking_lot::{Mutex, MutexGuard, RwLock};

use super::certificate::HostCertificate;
use super::error::EnrolmentError;
use super::record::{Enrolment, FOLDER};
use crate::access::{Caller, OwnCertificate, Policy, Rights};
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

    pub(super) fn all(&self) -> Vec<Arc<Enrolment>> {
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
}
