//! Issuing certificates.

use std::time::Duration;

use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};
use rcgen::PublicKeyData;
use rustls::pki_types::CertificateDer;

use super::folder::{Pki, bundle, newest};
use super::name::check_name;
use super::request::RequestedKey;
use crate::authority::{Authority, Purpose};
use crate::crypto::new_key;
use crate::error::{Error, Result};
use crate::summary::Summary;
use crate::{pem, serial};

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

impl Pki {
    /// Issues a client certificate for a new key, or for the key of a signing request. Nothing but
    /// the public key is taken from the request.
    pub fn issue(&self, name: &str, lifetime: Duration, request: Option<&[u8]>) -> Result<Issued> {
        check_name(name)?;
        let requested_key = request.map(RequestedKey::from_pem).transpose()?;
        let _lock = self.lock()?;
        let authorities = self.authorities()?;
        let authority = newest(&authorities);
        let purpose = Purpose::Client { name };
        let mut private_key = None;
        let (certificate, summary) = match requested_key {
            Some(key) => self.sign(authority, &key.0, purpose, lifetime)?,
            None => {
                let key = new_key()?;
                private_key = Some(key.serialize_pem());
                self.sign(authority, &key, purpose, lifetime)?
            }
        };
        Ok(Issued {
            summary,
            certificate: pem::encode(&certificate),
            key: private_key,
            authorities: bundle(&authorities),
        })
    }

    /// Signs a certificate. A client's is recorded before anyone holds it, so it can be revoked.
    pub(super) fn sign(
        &self,
        authority: &Authority,
        key: &impl PublicKeyData,
        purpose: Purpose,
        lifetime: Duration,
    ) -> Result<(CertificateDer<'static>, Summary)> {
        let issued_at = match purpose {
            Purpose::Client { name } | Purpose::Host { name, .. } => {
                self.revocations()?.next_issue_time(name)
            }
            Purpose::Server { .. } => serial::now(),
        };
        let certificate = authority.sign(key, purpose, issued_at, lifetime)?;
        let summary = Summary::of(&certificate).map_err(Error::signing)?;
        if let Purpose::Client { .. } = purpose {
            self.write_record(&summary.serial, &certificate)?;
        }
        Ok((certificate, summary))
    }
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
