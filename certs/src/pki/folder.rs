use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rcgen::PublicKeyData;
use rustls::pki_types::CertificateDer;

use crate::authority::{Authority, Purpose};
use crate::{Error, Result, Summary, pem, serial};
use davkeep_disk::durable;

/// The name of the client certificate that may do everything.
pub const ADMIN: &str = "admin";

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

/// The keys and certificates in one state folder. Several processes may use it at once.
#[derive(Clone, Debug)]
pub struct Pki {
    pub(super) folder: PathBuf,
}

impl Pki {
    /// Touches nothing yet.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
        }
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

    /// Makes the first CA, and returns whether there was none. No other call does that.
    pub fn create(&self) -> Result<bool> {
        // A new CA would silently lock out everyone who holds a certificate of the lost one.
        let was_published = self.ca_path().exists();
        durable::create_subfolder(&self.folder.join("ca"))?;
        let _lock = self.lock()?;
        self.make_room_for_revocations();
        if !self.numbers()?.is_empty() {
            return Ok(false);
        }
        if was_published {
            return Err(Error::damaged(
                &self.folder.join("ca"),
                "the CA that ca.crt names is missing",
            ));
        }
        Authority::create(&self.authority_folder(1)).map(|()| true)
    }

    /// The certificate of every CA in use, oldest first. Reading them needs no key.
    pub fn authority_certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let _lock = self.lock()?;
        Ok(self
            .each_authority(Authority::certificate)?
            .into_iter()
            .map(|(_, (certificate, _))| certificate)
            .collect())
    }

    /// The folders whose members change when a CA comes or goes, or a certificate is revoked.
    pub fn watched_folders(&self) -> Vec<PathBuf> {
        vec![self.folder.join("ca"), self.revoked_folder()]
    }

    /// Removes what a crash left in the state folder. Only the server that holds the folder may.
    pub fn sweep(&self) -> Result<()> {
        let _lock = self.lock()?;
        [
            self.folder.clone(),
            self.folder.join("issued"),
            self.revoked_folder(),
        ]
        .iter()
        .try_for_each(|it| Ok(durable::sweep(it)?))
    }

    /// Signs, and records a client certificate before anyone holds it, so that it can be revoked.
    pub(super) fn sign(
        &self,
        authority: &Authority,
        key: &impl PublicKeyData,
        purpose: Purpose,
        lifetime: Duration,
    ) -> Result<(CertificateDer<'static>, Summary)> {
        let issued = match purpose {
            Purpose::Client { name } => self.revocations()?.next_issue(name),
            Purpose::Server { .. } => serial::now(),
        };
        let certificate = authority.sign(key, purpose, issued, lifetime)?;
        let summary =
            Summary::of(&certificate).map_err(|cause| Error::Signing(cause.to_string()))?;
        if let Purpose::Client { .. } = purpose {
            let issued = self.folder.join("issued");
            durable::create_subfolder(&issued)?;
            durable::write(
                &issued.join(format!("{}.crt", summary.serial)),
                pem::encode(&certificate),
            )?;
        }
        Ok((certificate, summary))
    }

    /// Every CA with its number, oldest first. There is at least one.
    pub(super) fn authorities(&self) -> Result<Vec<(u32, Authority)>> {
        self.each_authority(Authority::load)
    }

    pub(super) fn each_authority<T>(&self, load: fn(&Path) -> Result<T>) -> Result<Vec<(u32, T)>> {
        let numbers = self.numbers()?;
        if numbers.is_empty() {
            return Err(self.no_authority());
        }
        numbers
            .into_iter()
            .map(|number| Ok((number, load(&self.authority_folder(number))?)))
            .collect()
    }

    fn numbers(&self) -> Result<Vec<u32>> {
        let names = durable::names(&self.folder.join("ca"))?;
        let mut numbers: Vec<u32> = names.iter().filter_map(|name| name.parse().ok()).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn no_authority(&self) -> Error {
        Error::Refused(format!(
            "the CA is missing from {}; put the state folder back, or restore it from a backup",
            self.folder.display()
        ))
    }

    pub(super) fn revoked_folder(&self) -> PathBuf {
        self.folder.join("revoked")
    }

    pub(super) fn authority_folder(&self, number: u32) -> PathBuf {
        self.folder.join(format!("ca/{number}"))
    }

    pub(super) fn paths(&self, stem: &str) -> (PathBuf, PathBuf) {
        (
            self.folder.join(format!("{stem}.crt")),
            self.folder.join(format!("{stem}.key")),
        )
    }

    /// Keeps other processes out until the returned file is dropped.
    pub(super) fn lock(&self) -> Result<File> {
        let folder = self.folder.join("ca");
        if !folder.exists() {
            return Err(self.no_authority());
        }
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

pub(super) fn newest(authorities: &[(u32, Authority)]) -> &Authority {
    &authorities[authorities.len() - 1].1
}

pub(super) fn bundle(authorities: &[(u32, Authority)]) -> String {
    authorities
        .iter()
        .map(|(_, it)| pem::encode(&it.certificate))
        .collect()
}
