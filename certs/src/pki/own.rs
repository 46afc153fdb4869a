//! The certificates that renew themselves: the server's and `admin`'s.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use davkeep_disk::durable;
use rcgen::{KeyPair, PublicKeyData};
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use super::revoked::Revocations;
use crate::authority::{Authority, Purpose, read_certificate, read_key};
use crate::crypto::new_key;
use crate::error::Result;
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
pub(super) struct OwnCertificate {
    pub(super) key: KeyPair,
    pub(super) certificate: CertificateDer<'static>,
    pub(super) summary: Summary,
    unsaved: Unsaved,
}

/// What a renewal has made, and the state folder does not have yet.
#[derive(PartialEq)]
enum Unsaved {
    Nothing,
    Certificate,
    KeyAndCertificate,
}

impl OwnCertificate {
    /// Returns the stored certificate if it is up to date, and otherwise signs a new one.
    ///
    /// A renewal keeps the key, so that a reader never sees a certificate beside the wrong key.
    /// Only a revoked certificate's key is replaced.
    pub(super) fn load_or_renew(
        (certificate_path, key_path): (PathBuf, PathBuf),
        authority: &Authority,
        purpose: Purpose,
        revocations: impl Fn() -> Result<Revocations>,
        sign: impl Fn(&KeyPair) -> Result<(CertificateDer<'static>, Summary)>,
    ) -> Result<Self> {
        let stored_key = read_key(&key_path)?;
        let stored_certificate = read_certificate(&certificate_path)?;
        let renew = |key: KeyPair, unsaved: Unsaved| {
            let (certificate, summary) = sign(&key)?;
            Ok(Self {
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
            && revocations()?.contains(name, &summary.serial)
        {
            return renew(new_key()?, Unsaved::KeyAndCertificate);
        }
        if !is_up_to_date(&summary, authority, purpose) {
            return renew(key, Unsaved::Certificate);
        }
        Ok(Self {
            key,
            certificate,
            summary,
            unsaved: Unsaved::Nothing,
        })
    }

    pub(super) fn save(&self, (certificate_path, key_path): (PathBuf, PathBuf)) -> Result<()> {
        let mut files = Vec::new();
        if self.unsaved == Unsaved::KeyAndCertificate {
            files.push((key_path, self.key.serialize_pem().into()));
        }
        if self.unsaved != Unsaved::Nothing {
            files.push((certificate_path, pem::encode(&self.certificate).into()));
        }
        Ok(durable::write_all(files)?)
    }
}

pub(super) fn with_loopback(hosts: &[String]) -> Vec<String> {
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
