//! A client certificate: what its holder gets, and what the state folder knows of it.

use std::time::SystemTime;

use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};
use rustls::pki_types::CertificateDer;
use serde::Deserialize;

use super::revoked::Revocations;
use crate::error::{Error, Result};
use crate::pem;
use crate::summary::{EnrolmentTag, Summary};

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

/// Why the server refuses a certificate that was made for other people's tests.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    Expired,
    NotYetValid,
    Revoked,
    Untrusted,
}
