//! The enrolments as a command sees them: read from the state folder, and never written.

use std::collections::BTreeSet;
use std::time::SystemTime;

use davkeep_certs::{CertificateRecord, Pki, Summary};

use super::record::{Enrolment, FOLDER};
use crate::access::OwnCas;
use crate::error::Result;
use crate::state::State;

/// How many names an error lists.
const MOST_NAMED: usize = 20;

/// An invitation that a host can still use.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OpenInvitation {
    /// It has the form of a serial, and can be revoked like one.
    pub id: String,
    pub name: String,
    pub expires: SystemTime,
}

pub(crate) struct StoredEnrolments {
    pki: Pki,
    enrolments: Vec<Enrolment>,
}

/// Those whom the retirement of the old CA would lock out.
#[derive(Default)]
pub(crate) struct Dependents {
    pub(crate) hosts: Vec<CertificateRecord>,
    invited: BTreeSet<String>,
    superseded: BTreeSet<String>,
}

impl StoredEnrolments {
    pub(crate) fn read(state: &State) -> Result<Self> {
        Ok(Self {
            pki: state.pki(),
            enrolments: state.read_each(FOLDER)?,
        })
    }

    /// An error is only logged, because a damaged record must not prevent a revocation.
    pub(crate) fn read_to_revoke(state: &State) -> Self {
        Self::read(state).unwrap_or_else(|error| {
            tracing::warn!("{error}");
            Self {
                pki: state.pki(),
                enrolments: Vec::new(),
            }
        })
    }

    pub(crate) fn certificates(&self) -> Result<Vec<CertificateRecord>> {
        let certificates = self.enrolments.iter().flat_map(Enrolment::certificates);
        let summaries: Vec<Summary> = certificates.map(|own| own.summary.clone()).collect();
        if summaries.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.pki.records_of(summaries)?)
    }

    /// The serials of each enrolment whose name has a newer one with a live host.
    pub(crate) fn superseded(&self) -> Result<BTreeSet<String>> {
        let own = self.own_cas()?;
        let is_live = |it: &&Enrolment| it.is_enrolled() && it.why_ended(&own).is_none();
        let mut live: Vec<&Enrolment> = self.enrolments.iter().filter(is_live).collect();
        live.sort_by_key(|it| (&it.name, &it.id));
        let older = live.windows(2).filter(|pair| pair[0].name == pair[1].name);
        let certificates = older.flat_map(|pair| pair[0].certificates());
        Ok(certificates.map(|own| own.summary.serial.clone()).collect())
    }

    pub(crate) fn open_invitations(&self) -> Result<Vec<OpenInvitation>> {
        let own = self.own_cas()?;
        let mut open = Vec::new();
        for enrolment in &self.enrolments {
            if let Some(invitation) = enrolment.open_invitation(&own) {
                open.push(OpenInvitation {
                    id: enrolment.id.clone(),
                    name: enrolment.name.clone(),
                    expires: invitation.expires,
                });
            }
        }
        Ok(open)
    }

    /// Returns the certificates of these enrolments. The revocation of the name has ended them
    /// already, unless the clock went back after they were made.
    pub(crate) fn revoke_name(mut self, name: &str) -> Result<Vec<CertificateRecord>> {
        self.enrolments.retain(|enrolment| enrolment.name == name);
        if self.enrolments.is_empty() {
            return Ok(Vec::new());
        }
        let revocations = self.pki.revocations()?;
        for enrolment in &self.enrolments {
            if !enrolment.is_revoked(&revocations) {
                self.pki.revoke_enrolment(name, &enrolment.id)?;
            }
        }
        Ok(self.certificates_for_report())
    }

    /// Ends the enrolment whose host has this certificate now, or is about to have it.
    pub(crate) fn revoke_serial(mut self, serial: &str) -> Result<Option<CertificateRecord>> {
        let Some(serial) = davkeep_certs::parse_serial(serial) else {
            return Ok(None);
        };
        self.enrolments.retain(|enrolment| {
            let mut certificates = enrolment.certificates();
            // The host may have enrolled since its invitation was listed.
            enrolment.id == serial || certificates.any(|own| own.summary.serial == serial)
        });
        for enrolment in &self.enrolments {
            self.pki.revoke_enrolment(&enrolment.name, &enrolment.id)?;
        }
        let revoked = self.certificates_for_report();
        let named = revoked.iter().position(|own| own.summary.serial == serial);
        Ok(revoked.into_iter().nth(named.unwrap_or(0)))
    }

    pub(crate) fn on_old_ca(&self) -> Result<Dependents> {
        let own = self.own_cas()?;
        let [old, _, ..] = &own.subjects[..] else {
            return Ok(Dependents::default());
        };

        let mut dependents = Dependents::default();
        for enrolment in &self.enrolments {
            let invitation = enrolment.open_invitation(&own);
            let creator = enrolment.creator_certificate();
            let needs_old_ca = invitation.is_some_and(|invitation| {
                invitation.newest_ca == *old || creator.is_some_and(|own| own.issuer == *old)
            });
            let may_retry = enrolment.may_lack_new_ca && !enrolment.is_revoked(&own.revocations);
            if needs_old_ca || may_retry {
                dependents.invited.insert(enrolment.name.clone());
            }
        }
        dependents.superseded = self.superseded()?;
        dependents.hosts = self.certificates()?;
        let hosts = &mut dependents.hosts;
        hosts.retain(|record| record.is_valid() && record.summary.issuer == *old);
        hosts.dedup_by_key(|record| record.summary.enrolment.clone());
        Ok(dependents)
    }

    fn own_cas(&self) -> Result<OwnCas> {
        let revocations = self.pki.revocations()?.into();
        Ok(OwnCas::new(
            &self.pki.authority_certificates()?,
            &revocations,
        ))
    }

    /// After a revocation is stored, nothing may keep the command from putting it into effect.
    fn certificates_for_report(&self) -> Vec<CertificateRecord> {
        self.certificates().unwrap_or_else(|error| {
            tracing::warn!("{error}");
            Vec::new()
        })
    }
}

impl Dependents {
    /// A list for an error message, or `None` if there are no dependents.
    pub(crate) fn describe(&self) -> Option<String> {
        let hosts = self.hosts.iter().filter_map(|host| {
            let Summary { name, serial, .. } = &host.summary;
            let name = name.as_ref()?;
            if !self.superseded.contains(serial) {
                return Some(name.clone());
            }
            Some(format!(
                "an older enrolment of {name} (`davkeep cert revoke --serial {serial}` ends only \
                 that)"
            ))
        });
        let mut names: Vec<String> = hosts.collect::<BTreeSet<_>>().into_iter().collect();
        let invitations = self.invited.iter();
        names.extend(invitations.map(|name| format!("the invitation of {name}")));
        if names.len() > MOST_NAMED {
            let others = names.split_off(MOST_NAMED).len();
            names.push(format!("and {others} more"));
        }
        (!names.is_empty()).then(|| names.join(", "))
    }
}
