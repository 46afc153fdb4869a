//! Issuing and listing client certificates.

use std::time::{Duration, SystemTime};

use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};
use rcgen::SubjectPublicKeyInfo;
use x509_parser::prelude::{FromDer, X509CertificationRequest};

use super::folder::{Pki, bundle, newest};
use crate::authority::{Authority, Purpose, read_certificate};
use crate::{Error, Result, Summary, new_key, pem, tls};
use davkeep_disk::durable;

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

pub(super) fn check_name(name: &str) -> Result<()> {
    if is_valid_name(name) && name.len() <= LONGEST_NAME {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "{name:?} is not a valid name: use up to {LONGEST_NAME} lower-case letters, digits and . _ @ -, starting with a letter or a digit"
    )))
}

impl Pki {
    /// Issues a certificate for a new key, or for the public key of a signing request and nothing else of it.
    pub fn issue(&self, name: &str, lifetime: Duration, request: Option<&[u8]>) -> Result<Issued> {
        check_name(name)?;
        let requested = request.map(requested_key).transpose()?;
        let _lock = self.lock()?;
        let authorities = self.authorities()?;
        let (authority, purpose) = (newest(&authorities), Purpose::Client { name });
        let ((certificate, summary), key) = match requested {
            Some(public) => (self.sign(authority, &public, purpose, lifetime)?, None),
            None => {
                let key = new_key()?;
                (
                    self.sign(authority, &key, purpose, lifetime)?,
                    Some(key.serialize_pem()),
                )
            }
        };
        Ok(Issued {
            summary,
            certificate: pem::encode(&certificate),
            key,
            authorities: bundle(&authorities),
        })
    }

    /// Every client certificate, by name and then by age.
    pub fn list(&self) -> Result<Vec<Record>> {
        let _lock = self.lock()?;
        self.records()
    }

    /// A record that is damaged is logged and left out.
    pub(super) fn records(&self) -> Result<Vec<Record>> {
        let authorities = self.each_authority(Authority::certificate)?;
        let revocations = self.revocations()?;
        let folder = self.folder.join("issued");
        let mut records = Vec::new();
        for name in durable::names(&folder)?
            .iter()
            .filter(|name| name.ends_with(".crt"))
        {
            let read =
                read_certificate(&folder.join(name)).inspect_err(|error| tracing::warn!("{error}"));
            records.extend(read.ok().flatten().map(|(_, summary)| {
                Record {
                    authority: authorities
                        .iter()
                        .find(|(_, (_, ca))| ca.subject == summary.issuer)
                        .map(|(number, _)| *number),
                    revoked: revocations
                        .contains(summary.name.as_deref().unwrap_or_default(), &summary.serial),
                    summary,
                }
            }));
        }
        // Files are named by serials, which start with the time of issue. So those of one second stay in order.
        records.sort_by_cached_key(|record| (record.summary.name.clone(), record.summary.issued));
        Ok(records)
    }
}

impl Issued {
    /// The certificate and its key as PKCS#12 with an empty password, for browsers.
    pub fn pkcs12(&self) -> Result<Vec<u8>> {
        self.pkcs12_with_password("")
    }

    /// The same with a password, which macOS insists on.
    pub fn pkcs12_with_password(&self, password: &str) -> Result<Vec<u8>> {
        let steps = || -> std::result::Result<Vec<u8>, Box<dyn std::error::Error>> {
            let key = pem::private_key(
                self.key
                    .as_ref()
                    .ok_or("PKCS#12 needs the private key")?
                    .as_bytes(),
                None,
            )?;
            let certificate =
                Certificate::from_der(&pem::certificates(self.certificate.as_bytes())?[0])?;
            let chain = PrivateKeyChain::new(
                self.summary.serial.as_bytes(),
                PrivateKey::from_der(key.secret_der())?,
                [certificate],
            );
            let mut store = KeyStore::new();
            store.add_entry(
                self.summary.name.as_deref().unwrap_or_default(),
                KeyStoreEntry::PrivateKeyChain(chain),
            );
            Ok(store.writer(password).write()?)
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
    let refused =
        |reason: &str| Error::Refused(format!("cannot use the signing request: {reason}"));
    let blocks = pem::blocks(text).map_err(|cause| refused(&cause.to_string()))?;
    let block = blocks
        .iter()
        .find(|block| block.tag().ends_with("CERTIFICATE REQUEST"));
    let block = block.ok_or_else(|| refused("it has no \"BEGIN CERTIFICATE REQUEST\" block"))?;
    let (_, request) = X509CertificationRequest::from_der(block.contents())
        .map_err(|_| refused("it is damaged"))?;
    let content = &request.certification_request_info;
    let key = SubjectPublicKeyInfo::from_der(content.subject_pki.raw)
        .map_err(|_| refused("its key is not RSA, Ed25519, or ECDSA on P-256, P-384 or P-521"))?;
    // A key that TLS cannot use would get a useless certificate.
    let is_signed = tls::crypto()
        .signature_verification_algorithms
        .all
        .iter()
        .any(|algorithm| {
            algorithm
                .verify_signature(
                    &content.subject_pki.subject_public_key.data,
                    content.raw,
                    &request.signature_value.data,
                )
                .is_ok()
        });
    if is_signed
        || (request.verify_signature().is_ok()
            && content
                .subject_pki
                .parsed()
                .is_ok_and(|it| it.key_size() >= 2048))
    {
        return Ok(key);
    }
    Err(refused(
        "its signature is wrong or not made with SHA-2, or its RSA key has fewer than 2048 bits",
    ))
}
