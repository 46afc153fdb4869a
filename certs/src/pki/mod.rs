//! The private CAs of a state folder, and the certificates that the server keeps for itself.
//!
//! ```text
//! ca/<n>/ca.crt, ca.key    one folder per CA; the highest number is the newest
//! ca.crt                   all of them, for clients to trust
//! server.crt, server.key
//! admin.crt, admin.key
//! issued/<serial>.crt      every client certificate
//! revoked/<serial>         an empty file for each that is revoked
//! ```

mod clients;
mod rotation;

pub use clients::{Issued, Record, is_valid_name};

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rcgen::PublicKeyData;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use crate::authority::{Authority, Purpose, read_certificate, read_key};
use crate::{Error, Result, Summary, durable, new_key, pem};

/// The name of the client certificate that may do everything.
pub const ADMIN: &str = "admin";
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// How long the certificates that renew themselves last.
#[derive(Clone, Copy, Debug)]
pub struct Lifetimes {
    pub server: Duration,
    pub admin: Duration,
}

impl Default for Lifetimes {
    fn default() -> Self {
        Self { server: Duration::from_secs(90 * 86_400), admin: Duration::from_secs(365 * 86_400) }
    }
}

/// What a server needs for TLS.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trust {
    /// Its own certificate and key.
    pub server: Arc<CertifiedKey>,
    /// Oldest first.
    pub authorities: Vec<CertificateDer<'static>>,
    /// Serials, as in [`Summary::serial`].
    pub revoked: HashSet<String>,
}

/// The keys and certificates in one state folder. Several processes may use it at once.
#[derive(Clone, Debug)]
pub struct Pki {
    folder: PathBuf,
}

impl Pki {
    /// Touches nothing yet.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    /// The PEM file of every CA in use.
    pub fn ca_path(&self) -> PathBuf {
        self.folder.join("ca.crt")
    }

    /// The certificate and key files of the server.
    pub fn server_paths(&self) -> (PathBuf, PathBuf) {
        self.paths("server")
    }

    /// The certificate and key files of [`ADMIN`].
    pub fn admin_paths(&self) -> (PathBuf, PathBuf) {
        self.paths(ADMIN)
    }

    /// Makes the CA if there is none, renews the server's certificate if it is due, and reads whom to trust.
    ///
    /// The server's certificate names loopback and `hosts`.
    pub fn load(&self, hosts: &[String], lifetime: Duration) -> Result<Trust> {
        let _lock = self.lock()?;
        let authorities = self.authorities()?;
        let mut names: Vec<String> = LOOPBACK.map(str::to_owned).into_iter().chain(hosts.iter().cloned()).collect();
        names.sort();
        names.dedup();
        // Until the oldest CA retires, some clients trust no other.
        self.keep("server", &authorities[0].1, Purpose::Server { hosts: &names }, lifetime)?;
        let (chain, key) = self.server_paths();
        Ok(Trust {
            server: Arc::new(pem::read_certified_key(&chain, &key)?),
            authorities: authorities.into_iter().map(|(_, it)| it.certificate).collect(),
            revoked: self.revoked()?,
        })
    }

    /// Brings the files that local clients read up to date: `ca.crt`, and `admin`'s certificate, which it describes.
    ///
    /// A running server calls this only once it acts on what [`load`](Self::load) returned, so that they always work.
    pub fn publish(&self, lifetime: Duration) -> Result<Summary> {
        let _lock = self.lock()?;
        let authorities = self.authorities()?;
        let admin = self.keep(ADMIN, newest(&authorities), Purpose::Client { name: ADMIN }, lifetime)?;
        if durable::read(&self.ca_path())? != Some(bundle(&authorities).into()) {
            durable::write(&self.ca_path(), bundle(&authorities))?;
        }
        Ok(admin)
    }

    /// Whether [`publish`](Self::publish) has caught up with the last rotation or revocation.
    pub fn is_published(&self) -> Result<bool> {
        let _lock = self.lock()?;
        let (admin, revoked) = (read_certificate(&self.admin_paths().0)?, self.revoked()?);
        Ok(durable::read(&self.ca_path())? == Some(bundle(&self.authorities()?).into())
            && admin.is_some_and(|(_, admin)| !revoked.contains(&admin.serial)))
    }

    /// Changes whenever a CA comes or goes, or a certificate is revoked. It is cheap enough to poll.
    pub fn edition(&self) -> Result<Vec<String>> {
        Ok([durable::names(&self.folder.join("ca"))?, durable::names(&self.revoked_folder())?].concat())
    }

    /// Removes what a crash left in the state folder. Only the server that holds the folder may.
    pub fn sweep(&self) -> Result<()> {
        let _lock = self.lock()?;
        [self.folder.clone(), self.folder.join("issued"), self.revoked_folder()]
            .iter()
            .try_for_each(|it| durable::sweep(it))
    }

    /// Keeps one certificate current. Its key stays, so that a reader never sees half of a pair, unless it is revoked.
    fn keep(&self, stem: &str, authority: &Authority, purpose: Purpose, lifetime: Duration) -> Result<Summary> {
        let ((certificate_path, key_path), revoked) = (self.paths(stem), self.revoked()?);
        let (key, current) = (read_key(&key_path)?, read_certificate(&certificate_path)?);
        let current = current
            .map(|(_, it)| it)
            .filter(|it| key.as_ref().is_some_and(|key| key.subject_public_key_info() == it.public_key));
        let key = match (key, current) {
            (Some(key), None) => key,
            (Some(key), Some(current)) if !revoked.contains(&current.serial) => {
                if authority.issued(&current)
                    && (current.not_before..current.renew_at()).contains(&SystemTime::now())
                    && !matches!(purpose, Purpose::Server { hosts } if hosts != current.hosts)
                {
                    return Ok(current);
                }
                key
            }
            _ => {
                let key = new_key()?;
                durable::write(&key_path, key.serialize_pem())?;
                key
            }
        };
        let (certificate, summary) = self.sign(authority, &key, purpose, lifetime)?;
        durable::write(&certificate_path, pem::encode(&certificate))?;
        Ok(summary)
    }

    /// Signs, and records a client certificate before anyone holds it, so that it can be revoked.
    fn sign(
        &self,
        authority: &Authority,
        key: &impl PublicKeyData,
        purpose: Purpose,
        lifetime: Duration,
    ) -> Result<(CertificateDer<'static>, Summary)> {
        let certificate = authority.sign(key, purpose, lifetime)?;
        let summary = Summary::of(&certificate).map_err(|cause| Error::Signing(cause.to_string()))?;
        if let Purpose::Client { .. } = purpose {
            let issued = self.folder.join("issued");
            durable::create_folder(&issued)?;
            durable::write(&issued.join(format!("{}.crt", summary.serial)), pem::encode(&certificate))?;
        }
        Ok((certificate, summary))
    }

    /// Every CA with its number, oldest first. The first call makes one.
    fn authorities(&self) -> Result<Vec<(u32, Authority)>> {
        let folder = self.folder.join("ca");
        let mut numbers: Vec<u32> = durable::names(&folder)?.iter().filter_map(|name| name.parse().ok()).collect();
        if numbers.is_empty() {
            // A new CA would silently lock out everyone who holds a certificate of the lost one.
            if self.ca_path().exists() {
                return Err(Error::damaged(&folder, "the CA that ca.crt names is missing"));
            }
            durable::create_folder(&folder)?;
            Authority::create(&self.authority_folder(1))?;
            numbers.push(1);
        }
        numbers.sort_unstable();
        numbers.into_iter().map(|number| Ok((number, Authority::load(&self.authority_folder(number))?))).collect()
    }

    /// The serials that are revoked. Reading them needs no key.
    pub fn revoked(&self) -> Result<HashSet<String>> {
        Ok(durable::names(&self.revoked_folder())?.into_iter().collect())
    }

    fn revoked_folder(&self) -> PathBuf {
        self.folder.join("revoked")
    }

    fn authority_folder(&self, number: u32) -> PathBuf {
        self.folder.join(format!("ca/{number}"))
    }

    fn paths(&self, stem: &str) -> (PathBuf, PathBuf) {
        (self.folder.join(format!("{stem}.crt")), self.folder.join(format!("{stem}.key")))
    }

    /// Keeps other processes out until the returned file is dropped.
    fn lock(&self) -> Result<File> {
        let folder = self.folder.join("ca");
        durable::create_folder(&folder)?;
        let lock = lock_folder(&folder).map_err(Error::file("lock", &folder))?;
        durable::sweep(&folder)?;
        Ok(lock)
    }
}

fn lock_folder(folder: &Path) -> std::io::Result<File> {
    let file = File::open(folder)?;
    file.lock()?;
    Ok(file)
}

fn newest(authorities: &[(u32, Authority)]) -> &Authority {
    &authorities[authorities.len() - 1].1
}

fn bundle(authorities: &[(u32, Authority)]) -> String {
    authorities.iter().map(|(_, it)| pem::encode(&it.certificate)).collect()
}
