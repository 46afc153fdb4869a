//! The certificates that renew themselves: the server's and `admin`'s.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rcgen::{KeyPair, PublicKeyData};
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use super::folder::{ADMIN, Pki, bundle, newest};
use crate::authority::{Authority, Purpose, read_certificate, read_key};
use crate::{Error, Result, Summary, new_key, pem};
use davkeep_disk::durable;

const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];
const SERVER: &str = "server";

/// The certificate that the server shows.
#[non_exhaustive]
pub struct ServerCertificate {
    pub pair: Arc<CertifiedKey>,
    /// Why it could not be stored, if it could not. It can be used all the same.
    pub saved: Result<()>,
}

/// A certificate that is current, and its key.
struct Kept {
    key: KeyPair,
    certificate: CertificateDer<'static>,
    summary: Summary,
    has_new_key: bool,
    is_new: bool,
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
        let mut names: Vec<String> = LOOPBACK
            .map(str::to_owned)
            .into_iter()
            .chain(hosts.iter().cloned())
            .collect();
        names.sort();
        names.dedup();
        // Until the oldest CA retires, some clients trust no other.
        let kept = self.keep(
            SERVER,
            &authorities[0].1,
            Purpose::Server { hosts: &names },
            lifetime,
        )?;
        let saved = self.save(SERVER, &kept);
        let pair = pem::certified_key(vec![kept.certificate], kept.key.into());
        Ok(ServerCertificate {
            pair: Arc::new(pair.map_err(|cause| Error::Signing(cause.to_string()))?),
            saved,
        })
    }

    /// Brings the files that local clients read up to date: `ca.crt`, and `admin`'s certificate, which it describes.
    ///
    /// A running server calls this only once it trusts the newest CA, so that they always work.
    pub fn publish(&self, lifetime: Duration) -> Result<Summary> {
        let _lock = self.lock()?;
        let authorities = self.authorities()?;
        if durable::read(&self.ca_path())? != Some(bundle(&authorities).into()) {
            durable::write(&self.ca_path(), bundle(&authorities))?;
        }
        let admin = self.keep(
            ADMIN,
            newest(&authorities),
            Purpose::Client { name: ADMIN },
            lifetime,
        )?;
        self.save(ADMIN, &admin).map(|()| admin.summary)
    }

    /// Its key stays, so that a reader never sees half of a pair, unless it is revoked.
    fn keep(
        &self,
        stem: &str,
        authority: &Authority,
        purpose: Purpose,
        lifetime: Duration,
    ) -> Result<Kept> {
        let (certificate_path, key_path) = self.paths(stem);
        let mut key = read_key(&key_path)?;
        let stored = read_certificate(&certificate_path)?.filter(|(_, it)| {
            key.as_ref()
                .is_some_and(|key| key.subject_public_key_info() == it.public_key)
        });

        if let Some((certificate, summary)) = stored {
            let is_revoked = matches!(purpose, Purpose::Client { name } if self.revocations()?.contains(name, &summary.serial));
            let is_current = authority.issued(&summary)
                && (summary.not_before..summary.renew_at()).contains(&SystemTime::now())
                && !matches!(purpose, Purpose::Server { hosts } if hosts != summary.hosts);
            if is_revoked {
                key = None;
            } else if is_current && let Some(key) = key {
                return Ok(Kept {
                    key,
                    certificate,
                    summary,
                    has_new_key: false,
                    is_new: false,
                });
            }
        }
        let has_new_key = key.is_none();
        let key = key.map_or_else(new_key, Ok)?;
        let (certificate, summary) = self.sign(authority, &key, purpose, lifetime)?;
        Ok(Kept {
            key,
            certificate,
            summary,
            has_new_key,
            is_new: true,
        })
    }

    fn save(&self, stem: &str, kept: &Kept) -> Result<()> {
        let (certificate_path, key_path) = self.paths(stem);
        let key = kept
            .has_new_key
            .then(|| (key_path, kept.key.serialize_pem().into()));
        let certificate = kept
            .is_new
            .then(|| (certificate_path, pem::encode(&kept.certificate).into()));
        Ok(durable::write_all(key.into_iter().chain(certificate))?)
    }
}
