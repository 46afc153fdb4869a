//! The certificates that renew themselves: the server's and `admin`'s.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use davkeep_disk::durable;
use rcgen::{KeyPair, PublicKeyData};
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use super::folder::{Pki, SERVER, bundle, newest, oldest};
use super::name::ADMIN;
use crate::authority::{Authority, Purpose, read_certificate, read_key};
use crate::crypto::new_key;
use crate::error::{Error, Result};
use crate::pem;
use crate::summary::Summary;

const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// How long the certificates that renew themselves last.
#[derive(Clone, Copy, Debug)]
pub struct Lifetimes {
    pub server: Duration,
    pub admin: Duration,
}

impl Default for Lifetimes {
    fn default() -> Self {
        Self {
            server: Duration::from_secs(90 * 86_400),
            admin: Duration::from_secs(365 * 86_400),
        }
    }
}

/// The certificate that the server presents.
#[non_exhaustive]
pub struct ServerCertificate {
    pub pair: Arc<CertifiedKey>,
    /// Whether it was stored. The server can use it even if it was not.
    pub saved: Result<()>,
}

/// A certificate that is up to date, and its key.
struct OwnCertificate {
    key: KeyPair,
    certificate: CertificateDer<'static>,
    summary: Summary,
    unsaved: Unsaved,
}

/// What a renewal has made, and the state folder does not have yet.
#[derive(PartialEq)]
enum Unsaved {
    Nothing,
    Certificate,
    KeyAndCertificate,
}

impl Pki {
    /// The server's certificate for loopback and `hosts`. It is renewed first, if it is due.
    pub fn server_certificate(
        &self,
        hosts: &[String],
        lifetime: Duration,
    ) -> Result<ServerCertificate> {
        let _lock = self.lock()?;
        let authorities = self.authorities()?;
        let names = with_loopback(hosts);
        // The oldest CA signs, because some clients trust no other until it retires.
        let authority = oldest(&authorities);
        let purpose = Purpose::Server { hosts: &names };
        let current = self.load_or_renew(SERVER, authority, purpose, lifetime)?;
        let saved = self.save(SERVER, &current);
        let pair = pem::certified_key(vec![current.certificate], current.key.into())
            .map_err(Error::signing)?;
        Ok(ServerCertificate {
            pair: Arc::new(pair),
            saved,
        })
    }

    /// During a rotation, a second certificate for the server, from the new CA. It is not stored.
    pub fn server_certificate_of_new_ca(
        &self,
        hosts: &[String],
        lifetime: Duration,
    ) -> Result<Option<Arc<CertifiedKey>>> {
        let _lock = self.lock()?;
        let [_, .., (_, newest)] = &self.authorities()?[..] else {
            return Ok(None);
        };
        let key = new_key()?;
        let names = with_loopback(hosts);
        let purpose = Purpose::Server { hosts: &names };
        let (certificate, _) = self.sign(newest, &key, purpose, lifetime)?;
        let pair = pem::certified_key(vec![certificate], key.into()).map_err(Error::signing)?;
        Ok(Some(Arc::new(pair)))
    }

    /// Updates the files that local clients read: `ca.crt`, and `admin`'s certificate and key.
    /// Returns the summary of that certificate.
    ///
    /// A running server calls this only once it trusts the newest CA, so the files always work.
    pub fn publish(&self, lifetime: Duration) -> Result<Summary> {
        let _lock = self.lock()?;
        let authorities = self.authorities()?;
        let bundle = bundle(&authorities);
        if durable::read(&self.ca_path())?.as_deref() != Some(bundle.as_bytes()) {
            durable::write(&self.ca_path(), bundle)?;
        }
        let purpose = Purpose::Client { name: ADMIN };
        let admin = self.load_or_renew(ADMIN, newest(&authorities), purpose, lifetime)?;
        self.save(ADMIN, &admin)?;
        Ok(admin.summary)
    }

    /// Returns the stored certificate if it is up to date, and otherwise signs a new one.
    ///
    /// A renewal keeps the key, so that a reader never sees a certificate beside the wrong key.
    /// Only a revoked certificate's key is replaced.
    fn load_or_renew(
        &self,
        stem: &str,
        authority: &Authority,
        purpose: Purpose,
        lifetime: Duration,
    ) -> Result<OwnCertificate> {
        let (certificate_path, key_path) = self.certificate_and_key_paths(stem);
        let stored_key = read_key(&key_path)?;
        let stored_certificate = read_certificate(&certificate_path)?;
        let renew = |key: KeyPair, unsaved: Unsaved| {
            let (certificate, summary) = self.sign(authority, &key, purpose, lifetime)?;
            Ok(OwnCertificate {
                key,
                certificate,
                summary,
                unsaved,
            })
        };

        let Some(key) = stored_key else {
            return renew(new_key()?, Unsaved::KeyAndCertificate);
        };
        let Some((certificate, summary)) = stored_certificate else {
            return renew(key, Unsaved::Certificate);
        };
        if key.subject_public_key_info() != summary.public_key {
            return renew(key, Unsaved::Certificate);
        }
        if let Purpose::Client { name } = purpose
            && self.revocations()?.contains(name, &summary.serial)
        {
            return renew(new_key()?, Unsaved::KeyAndCertificate);
        }
        if !is_up_to_date(&summary, authority, purpose) {
            return renew(key, Unsaved::Certificate);
        }
        Ok(OwnCertificate {
            key,
            certificate,
            summary,
            unsaved: Unsaved::Nothing,
        })
    }

    fn save(&self, stem: &str, current: &OwnCertificate) -> Result<()> {
        let (certificate_path, key_path) = self.certificate_and_key_paths(stem);
        let mut files = Vec::new();
        if current.unsaved == Unsaved::KeyAndCertificate {
            files.push((key_path, current.key.serialize_pem().into()));
        }
        if current.unsaved != Unsaved::Nothing {
            files.push((certificate_path, pem::encode(&current.certificate).into()));
        }
        Ok(durable::write_all(files)?)
    }
}

fn with_loopback(hosts: &[String]) -> Vec<String> {
    let mut names = hosts.to_vec();
    names.extend(LOOPBACK.map(str::to_owned));
    names.sort();
    names.dedup();
    names
}

fn is_up_to_date(certificate: &Summary, authority: &Authority, purpose: Purpose) -> bool {
    let has_right_hosts = match purpose {
        Purpose::Server { hosts } => hosts == certificate.hosts,
        Purpose::Client { .. } | Purpose::Host { .. } => true,
    };
    let time_of_use = certificate.not_before..certificate.renew_at();
    has_right_hosts
        && authority.is_issuer_of(certificate)
        && time_of_use.contains(&SystemTime::now())
}
