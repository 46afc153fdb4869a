//! A client certificate: what its holder gets, and what the state folder knows of it.

use std::path::Path;
use std::time::{Duration, SystemTime};

use davkeep_disk::durable;
use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};
use rcgen::{ExtendedKeyUsagePurpose, Issuer, KeyPair};
use rustls::pki_types::CertificateDer;
use serde::Deserialize;

use super::revoked::Revocations;
use crate::authority::{Authority, base_params, read_certificate};
use crate::crypto::new_key;
use crate::error::{Error, Result};
use crate::summary::{EnrolmentTag, Summary};
use crate::{pem, serial};

const DAY: Duration = Duration::from_secs(86_400);

/// A new client certificate, and what its holder needs with it. The texts are PEM.
#[non_exhaustive]
pub struct Issued {
    pub summary: Summary,
    pub certificate: String,
    /// It is `None` if the holder sent a signing request, and so has the key already.
    pub key: Option<String>,
    /// Every CA in use.
    pub authorities: String,
}

impl Issued {
    /// The certificate and its key as PKCS#12, for browsers. macOS refuses an empty password.
    pub fn pkcs12_with_password(&self, password: &str) -> Result<Vec<u8>> {
        let Some(key) = &self.key else {
            return Err(Error::signing("PKCS#12 needs the private key"));
        };
        let key = pem::private_key(key.as_bytes(), None).map_err(Error::signing)?;
        let key = PrivateKey::from_der(key.secret_der()).map_err(Error::signing)?;
        let chain = pem::certificates(self.certificate.as_bytes()).map_err(Error::signing)?;
        let certificate = Certificate::from_der(&chain[0]).map_err(Error::signing)?;

        let entry = PrivateKeyChain::new(self.summary.serial.as_bytes(), key, [certificate]);
        let alias = self.summary.name.as_deref().unwrap_or_default();
        let mut store = KeyStore::new();
        store.add_entry(alias, KeyStoreEntry::PrivateKeyChain(entry));
        store.writer(password).write().map_err(Error::signing)
    }
}

/// A client certificate that was issued here.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CertificateRecord {
    pub summary: Summary,
    /// The number of the CA that signed it. It is `None` once that CA has retired.
    pub authority: Option<u32>,
    pub revoked: bool,
}

/// Each CA's number, with its certificate.
type Authorities = [(u32, (CertificateDer<'static>, Summary))];

impl CertificateRecord {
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

    /// A damaged record is logged and left out.
    pub(super) fn read_all(
        folder: &Path,
        authorities: &Authorities,
        revocations: &Revocations,
    ) -> Result<Vec<Self>> {
        let mut records = Vec::new();
        for file_name in durable::names(folder)? {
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
            records.push(Self::new(summary, authorities, revocations));
        }
        // The files came in the order of their serials, which start with the time of issue. The
        // sort is stable, so certificates from the same second stay in that order.
        records
            .sort_by_cached_key(|record| (record.summary.name.clone(), record.summary.issued_at));
        Ok(records)
    }

    /// Whether the server accepts the certificate now.
    pub fn is_valid(&self) -> bool {
        !self.revoked && self.authority.is_some() && self.summary.not_after > SystemTime::now()
    }
}

/// Why the server refuses a certificate that was made for other people's tests.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    Expired,
    NotYetValid,
    Revoked,
    Untrusted,
}

impl Flaw {
    pub(super) fn sign(
        self,
        name: &str,
        key: &KeyPair,
        authority: &Authority,
    ) -> Result<CertificateDer<'static>> {
        let mut params = base_params(name, Vec::new(), serial::now(), DAY)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        let now = SystemTime::now();
        let start = match self {
            Self::Expired => now - 3 * DAY,
            Self::NotYetValid => now + DAY,
            Self::Revoked | Self::Untrusted => now - DAY,
        };
        params.not_before = start.into();
        params.not_after = (start + 2 * DAY).into();

        let certificate = if self == Self::Untrusted {
            let other_ca = base_params("an untrusted CA", Vec::new(), serial::now(), DAY)?;
            params.signed_by(key, &Issuer::new(other_ca, new_key()?))?
        } else {
            params.signed_by(key, authority.issuer())?
        };
        Ok(certificate.into())
    }
}
