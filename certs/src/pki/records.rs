//! The record of every client certificate that was issued.

use std::time::SystemTime;

use davkeep_disk::durable;
use rustls::pki_types::CertificateDer;

use super::folder::Pki;
use super::revoked::Revocations;
use crate::authority::{Authority, read_certificate};
use crate::enrolment::EnrolmentTag;
use crate::error::Result;
use crate::pem;
use crate::summary::Summary;

/// A client certificate that was issued here.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Record {
    pub summary: Summary,
    /// The number of the CA that signed it. It is `None` once that CA has retired.
    pub authority: Option<u32>,
    pub revoked: bool,
}

/// Each CA's number, with its certificate.
type Authorities = [(u32, (CertificateDer<'static>, Summary))];

impl Record {
    pub(super) fn new(
        summary: Summary,
        authorities: &Authorities,
        revocations: &Revocations,
    ) -> Self {
        let authority = authorities
            .iter()
            .find(|(_, (_, ca))| ca.subject == summary.issuer)
            .map(|(number, _)| *number);
        let name = summary.name.as_deref().unwrap_or_default();
        let is_enrolment_revoked =
            |tag: &EnrolmentTag| revocations.contains_enrolment(name, &tag.id);
        let revoked = revocations.contains(name, &summary.serial)
            || summary.enrolment.as_ref().is_some_and(is_enrolment_revoked);
        Self {
            summary,
            authority,
            revoked,
        }
    }

    /// Whether the server accepts the certificate now.
    pub fn is_valid(&self) -> bool {
        !self.revoked && self.authority.is_some() && self.summary.not_after > SystemTime::now()
    }
}

impl Pki {
    /// Every client certificate, by name and then by age.
    pub fn list(&self) -> Result<Vec<Record>> {
        let _lock = self.lock()?;
        self.records()
    }

    /// Reads all records. A damaged one is logged and left out.
    pub(super) fn records(&self) -> Result<Vec<Record>> {
        let authorities = self.load_authorities(Authority::load_certificate)?;
        let revocations = self.revocations()?;
        let folder = self.issued_folder();
        let mut records = Vec::new();
        for file_name in durable::names(&folder)? {
            if !file_name.ends_with(".crt") {
                continue;
            }
            let summary = match read_certificate(&folder.join(file_name)) {
                Ok(Some((_, summary))) => summary,
                Ok(None) => continue,
                Err(error) => {
                    tracing::warn!("{error}");
                    continue;
                }
            };
            records.push(Record::new(summary, &authorities, &revocations));
        }
        // The files came in the order of their serials, which start with the time of issue. The
        // sort is stable, so certificates from the same second stay in that order.
        records
            .sort_by_cached_key(|record| (record.summary.name.clone(), record.summary.issued_at));
        Ok(records)
    }

    pub(super) fn write_record(&self, serial: &str, certificate: &CertificateDer) -> Result<()> {
        let folder = self.issued_folder();
        durable::create_subfolder(&folder)?;
        let path = folder.join(format!("{serial}.crt"));
        Ok(durable::write(&path, pem::encode(certificate))?)
    }
}
