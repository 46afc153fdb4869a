//! Issuing, listing and revoking client certificates.

use std::time::{Duration, SystemTime};

use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};
use rcgen::SubjectPublicKeyInfo;
use x509_parser::prelude::{FromDer, X509CertificationRequest};

use super::{Pki, bundle, newest};
use crate::authority::{Purpose, read_certificate};
use crate::{Error, Result, Summary, durable, new_key, pem};

/// The longest common name that X.509 allows.
const LONGEST_NAME: usize = 64;

/// A new client certificate, and what its holder needs with it. The texts are PEM.
#[non_exhaustive]
pub struct Issued {
    pub summary: Summary,
    pub certificate: String,
    /// `None` if the holder keeps the key, and sent a request.
    pub key: Option<String>,
    /// Every CA in use.
    pub authorities: String,
}

/// A client certificate that was issued here.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Record {
    pub summary: Summary,
    /// The number of the CA that signed it; `None` once that has retired.
    pub authority: Option<u32>,
    pub revoked: bool,
}

/// Whether `name` matches `[a-z0-9][a-z0-9._@-]*`, which makes it safe in a path.
pub fn is_valid_name(name: &str) -> bool {
    let is_plain = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit();
    name.starts_with(is_plain) && name.chars().all(|it| is_plain(it) || "._@-".contains(it))
}

impl Pki {
    /// Issues a certificate for a new key, or for the public key of a signing request and nothing else of it.
    pub fn issue(&self, name: &str, lifetime: Duration, request: Option<&[u8]>) -> Result<Issued> {
        if !is_valid_name(name) || name.len() > LONGEST_NAME {
            return Err(Error::Refused(format!(
                "{name:?} is not a valid name: use up to {LONGEST_NAME} lower-case letters, digits and . _ @ -, starting with a letter or a digit"
            )));
        }
        let requested = request.map(requested_key).transpose()?;
        let _lock = self.lock()?;
        let authorities = self.authorities()?;
        let (authority, purpose) = (newest(&authorities), Purpose::Client { name });
        let ((certificate, summary), key) = match requested {
            Some(public) => (self.sign(authority, &public, purpose, lifetime)?, None),
            None => {
                let key = new_key()?;
                (self.sign(authority, &key, purpose, lifetime)?, Some(key.serialize_pem()))
            }
        };
        Ok(Issued { summary, certificate: pem::encode(&certificate), key, authorities: bundle(&authorities) })
    }

    /// Every client certificate, by name and then by age.
    pub fn list(&self) -> Result<Vec<Record>> {
        let _lock = self.lock()?;
        self.records()
    }

    /// Revokes every certificate with this name, by serial, so that the name can be issued again.
    pub fn revoke(&self, name: &str) -> Result<Vec<Record>> {
        let _lock = self.lock()?;
        let mut records = self.records()?;
        records.retain(|record| record.summary.name.as_deref() == Some(name));
        if records.is_empty() {
            return Err(Error::Refused(format!(
                "no certificate was issued to {name:?}; `davkeep cert list` shows the names"
            )));
        }
        durable::create_folder(&self.revoked_folder())?;
        records
            .iter()
            .try_for_each(|record| durable::write(&self.revoked_folder().join(&record.summary.serial), ""))?;
        Ok(records)
    }

    pub(super) fn records(&self) -> Result<Vec<Record>> {
        let (authorities, revoked, folder) = (self.authorities()?, self.revoked()?, self.folder.join("issued"));
        let mut records = Vec::new();
        for name in durable::names(&folder)?.iter().filter(|name| name.ends_with(".crt")) {
            records.extend(read_certificate(&folder.join(name))?.map(|(_, summary)| Record {
                authority: authorities.iter().find(|(_, it)| it.issued(&summary)).map(|(number, _)| *number),
                revoked: revoked.contains(&summary.serial),
                summary,
            }));
        }
        records.sort_by_key(|record| (record.summary.name.clone(), record.summary.not_before));
        Ok(records)
    }
}

impl Issued {
    /// The certificate and its key as PKCS#12 with an empty password, for browsers.
    pub fn pkcs12(&self) -> Result<Vec<u8>> {
        let steps = || -> std::result::Result<Vec<u8>, Box<dyn std::error::Error>> {
            let key = pem::private_key(self.key.as_ref().ok_or("PKCS#12 needs the private key")?.as_bytes(), None)?;
            let certificate = Certificate::from_der(&pem::certificates(self.certificate.as_bytes())?[0])?;
            let chain = PrivateKeyChain::new(
                self.summary.serial.as_bytes(),
                PrivateKey::from_der(key.secret_der())?,
                [certificate],
            );
            let mut store = KeyStore::new();
            store.add_entry(self.summary.name.as_deref().unwrap_or_default(), KeyStoreEntry::PrivateKeyChain(chain));
            Ok(store.writer("").write()?)
        };
        steps().map_err(|cause| Error::Signing(cause.to_string()))
    }
}

impl Record {
    /// Whether the server lets it in now.
    pub fn is_valid(&self) -> bool {
        !self.revoked && self.authority.is_some() && self.summary.not_after > SystemTime::now()
    }
}

fn requested_key(text: &[u8]) -> Result<SubjectPublicKeyInfo> {
    let refused = |reason: &str| Error::Refused(format!("cannot use the signing request: {reason}"));
    let blocks = pem::blocks(text).map_err(|cause| refused(&cause.to_string()))?;
    let block = blocks.iter().find(|block| block.tag().ends_with("CERTIFICATE REQUEST"));
    let block = block.ok_or_else(|| refused("it has no \"BEGIN CERTIFICATE REQUEST\" block"))?;
    let (_, request) = X509CertificationRequest::from_der(block.contents()).map_err(|_| refused("it is damaged"))?;
    request.verify_signature().map_err(|_| refused("its signature is wrong, or its key is too weak"))?;
    SubjectPublicKeyInfo::from_der(request.certification_request_info.subject_pki.raw)
        .map_err(|_| refused("its key is not RSA, ECDSA or Ed25519"))
}
