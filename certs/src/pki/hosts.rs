//! The certificates of enrolled hosts. The server keeps their records, with the enrolments.

use std::time::Duration;

use rustls::pki_types::CertificateDer;

use super::folder::{Pki, newest};
use super::name::check_name;
use super::records::Record;
use super::request::RequestedKey;
use super::revoked::{self, Revocations};
use crate::authority::{Authority, Purpose};
use crate::enrolment::EnrolmentTag;
use crate::error::{Error, Result};
use crate::serial;
use crate::summary::Summary;

impl Pki {
    /// An ID is made like a serial. So revoking a name also ends the invitations made until then.
    pub fn new_enrolment_id(revocations: &Revocations, name: &str) -> String {
        hex::encode(serial::new(revocations.next_issue_time(name)))
    }

    /// Signs a host's certificate with the newest CA.
    ///
    /// Its serial sorts after the serial `newer_than`, even if the clock went back.
    pub fn issue_to_host(
        &self,
        name: &str,
        tag: &EnrolmentTag,
        key: &RequestedKey,
        lifetime: Duration,
        newer_than: &str,
    ) -> Result<CertificateDer<'static>> {
        let earliest = serial::issued_at(newer_than).map_or(0, |time| time + 1);
        let issued_at = serial::now().max(earliest);
        let _lock = self.lock()?;
        let purpose = Purpose::Host { name, tag };
        newest(&self.authorities()?).sign(&key.0, purpose, issued_at, lifetime)
    }

    /// Revokes an invitation, and every certificate that came of it or ever will.
    pub fn revoke_enrolment(&self, name: &str, id: &str) -> Result<()> {
        check_name(name)?;
        if serial::parse(id).as_deref() != Some(id) {
            return Err(Error::Refused(format!("{id:?} is not an identity's ID")));
        }
        let _lock = self.lock()?;
        self.write_revocation(&revoked::file_for_enrolment(name, id))
    }

    /// Adds what the state folder knows about these certificates of ours.
    pub fn records_of(&self, certificates: Vec<Summary>) -> Result<Vec<Record>> {
        let _lock = self.lock()?;
        let authorities = self.load_authorities(Authority::load_certificate)?;
        let revocations = self.revocations()?;
        let record = |summary| Record::new(summary, &authorities, &revocations);
        Ok(certificates.into_iter().map(record).collect())
    }
}
