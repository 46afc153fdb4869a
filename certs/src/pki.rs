//! The private CAs of a state folder, and the certificates that the server keeps for itself.
//!
//! ```text
//! ca/<n>/ca.crt, ca.key    one folder per CA; the highest number is the newest
//! ca.crt                   all of them, for clients to trust
//! server.crt, server.key
//! admin.crt, admin.key
//! issued/<serial>.crt      every client certificate
//! ```

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rcgen::{KeyPair, PublicKeyData};
use rustls::pki_types::CertificateDer;

use crate::authority::{Authority, Purpose, read_certificate, read_key};
use crate::{Error, Result, Summary, durable, pem};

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

    /// Makes whatever is missing and renews what is due. Returns when to call it again.
    ///
    /// The server's certificate names loopback and `hosts`.
    pub fn maintain(&self, hosts: &[String], lifetimes: Lifetimes) -> Result<SystemTime> {
        let _lock = self.lock()?;
        let authorities = self.authorities()?;
        self.publish(&authorities)?;
        let mut names: Vec<String> = LOOPBACK.map(str::to_owned).into_iter().chain(hosts.iter().cloned()).collect();
        names.sort();
        names.dedup();
        // Until the oldest CA retires, some clients trust no other.
        let server = self.keep("server", &authorities[0].1, Purpose::Server { hosts: &names }, lifetimes.server)?;
        let admin = self.keep(ADMIN, newest(&authorities), Purpose::Client { name: ADMIN }, lifetimes.admin)?;
        Ok(server.renew_at().min(admin.renew_at()))
    }

    /// Keeps one certificate current. Its key stays, so that a reader never sees half of a pair.
    fn keep(&self, stem: &str, authority: &Authority, purpose: Purpose, lifetime: Duration) -> Result<Summary> {
        let (certificate_path, key_path) = self.paths(stem);
        let key = match read_key(&key_path)? {
            Some(key) => key,
            None => {
                let key = KeyPair::generate()?;
                durable::write(&key_path, key.serialize_pem())?;
                key
            }
        };
        if let Some((_, current)) = read_certificate(&certificate_path)?
            && current.public_key == key.subject_public_key_info()
            && authority.issued(&current)
            && (current.not_before..current.renew_at()).contains(&SystemTime::now())
            && !matches!(purpose, Purpose::Server { hosts } if hosts != current.hosts)
        {
            return Ok(current);
        }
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
            Authority::create(&folder.join("1"))?;
            numbers.push(1);
        }
        numbers.sort_unstable();
        numbers.into_iter().map(|number| Ok((number, Authority::load(&folder.join(number.to_string()))?))).collect()
    }

    fn publish(&self, authorities: &[(u32, Authority)]) -> Result<()> {
        let bundle: String = authorities.iter().map(|(_, it)| pem::encode(&it.certificate)).collect();
        if durable::read(&self.ca_path())?.as_deref() == Some(bundle.as_bytes()) {
            return Ok(());
        }
        durable::write(&self.ca_path(), bundle)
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
