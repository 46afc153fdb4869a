//! The state folder: its paths, its lock, and the CAs and revocations in it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use davkeep_disk::durable;
use rustls::pki_types::CertificateDer;

use super::name::ADMIN;
use super::revoked::Revocations;
use crate::authority::Authority;
use crate::error::{Error, Result};
use crate::pem;

/// The name of the server's certificate and key files, without the extension.
pub(super) const SERVER: &str = "server";
/// An empty folder that the first revocation renames, since a full disk has no room for a new one.
const SPARE: &str = "spare";

/// The keys and certificates in one state folder. Several processes may use it at once.
#[derive(Clone, Debug)]
pub struct Pki {
    folder: PathBuf,
}

impl Pki {
    /// This does not touch the disk.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
        }
    }

    /// The PEM file of every CA in use.
    pub fn ca_path(&self) -> PathBuf {
        self.folder.join("ca.crt")
    }

    /// The certificate and key files of [`ADMIN`].
    pub fn admin_paths(&self) -> (PathBuf, PathBuf) {
        self.certificate_and_key_paths(ADMIN)
    }

    /// Makes the first CA if there is none, and returns whether it did. No other method makes it.
    pub fn create(&self) -> Result<bool> {
        let was_published = self.ca_path().exists();
        durable::create_subfolder(&self.ca_folder())?;
        let _lock = self.lock()?;
        if !self.revoked_folder().exists() {
            // Without the spare folder, only a revocation on a full disk fails, and it says so.
            let _ = durable::create_subfolder(&self.folder.join(SPARE));
        }
        if !self.authority_numbers()?.is_empty() {
            return Ok(false);
        }
        // A new CA would silently lock out everyone who holds a certificate of the lost one.
        if was_published {
            let reason = "the CA that ca.crt names is missing";
            return Err(Error::damaged(&self.ca_folder(), reason));
        }
        Authority::create(&self.authority_folder(1))?;
        Ok(true)
    }

    /// The certificate of every CA in use, oldest first. Reading them needs no key.
    pub fn authority_certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let _lock = self.lock()?;
        let authorities = self.load_authorities(Authority::load_certificate)?;
        Ok(authorities
            .into_iter()
            .map(|(_, (certificate, _))| certificate)
            .collect())
    }

    /// What has been revoked. Reading it needs no key.
    pub fn revocations(&self) -> Result<Revocations> {
        Revocations::read(&self.revoked_folder())
    }

    /// The folders that change when a CA is added or retired, or a certificate is revoked.
    pub fn watched_folders(&self) -> Vec<PathBuf> {
        vec![self.ca_folder(), self.revoked_folder()]
    }

    /// Removes what a crash left in the state folder. Only the server that holds the folder may
    /// call this.
    pub fn sweep(&self) -> Result<()> {
        let _lock = self.lock()?;
        durable::sweep(&self.folder)?;
        durable::sweep(&self.issued_folder())?;
        durable::sweep(&self.revoked_folder())?;
        Ok(())
    }

    /// Keeps other processes out until the returned file is dropped.
    pub(super) fn lock(&self) -> Result<File> {
        let folder = self.ca_folder();
        if !folder.exists() {
            return Err(self.missing_ca_error());
        }
        let lock = File::open(&folder).map_err(Error::file("lock", &folder))?;
        lock.lock().map_err(Error::file("lock", &folder))?;
        durable::sweep(&folder)?;
        Ok(lock)
    }

    /// Every CA with its number, oldest first. There is at least one.
    pub(super) fn authorities(&self) -> Result<Vec<(u32, Authority)>> {
        self.load_authorities(Authority::load)
    }

    /// Like [`authorities`](Self::authorities), but `load` decides what is read of each CA.
    pub(super) fn load_authorities<T>(
        &self,
        load: fn(&Path) -> Result<T>,
    ) -> Result<Vec<(u32, T)>> {
        let mut authorities = Vec::new();
        for number in self.authority_numbers()? {
            authorities.push((number, load(&self.authority_folder(number))?));
        }
        if authorities.is_empty() {
            return Err(self.missing_ca_error());
        }
        Ok(authorities)
    }

    /// Creates the empty file that stands for one revocation.
    pub(super) fn write_revocation(&self, file_name: &str) -> Result<()> {
        let folder = self.revoked_folder();
        if !folder.exists() && fs::rename(self.folder.join(SPARE), &folder).is_ok() {
            durable::sync_name(&folder)?;
        }
        durable::create_subfolder(&folder)?;
        Ok(durable::write(&folder.join(file_name), "")?)
    }

    pub(super) fn ca_folder(&self) -> PathBuf {
        self.folder.join("ca")
    }

    pub(super) fn authority_folder(&self, number: u32) -> PathBuf {
        self.ca_folder().join(number.to_string())
    }

    pub(super) fn issued_folder(&self) -> PathBuf {
        self.folder.join("issued")
    }

    pub(super) fn certificate_and_key_paths(&self, stem: &str) -> (PathBuf, PathBuf) {
        let certificate = self.folder.join(format!("{stem}.crt"));
        let key = self.folder.join(format!("{stem}.key"));
        (certificate, key)
    }

    fn revoked_folder(&self) -> PathBuf {
        self.folder.join("revoked")
    }

    fn authority_numbers(&self) -> Result<Vec<u32>> {
        let names = durable::names(&self.ca_folder())?;
        let mut numbers: Vec<u32> = names.iter().filter_map(|name| name.parse().ok()).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn missing_ca_error(&self) -> Error {
        Error::Refused(format!(
            "the CA is missing from {}; put the state folder back, or restore it from a backup",
            self.folder.display()
        ))
    }
}

pub(super) fn oldest(authorities: &[(u32, Authority)]) -> &Authority {
    let (_, authority) = &authorities[0];
    authority
}

pub(super) fn newest(authorities: &[(u32, Authority)]) -> &Authority {
    let (_, authority) = &authorities[authorities.len() - 1];
    authority
}

/// The certificates of all `authorities`, as PEM.
pub(super) fn bundle(authorities: &[(u32, Authority)]) -> String {
    authorities
        .iter()
        .map(|(_, authority)| pem::encode(&authority.certificate))
        .collect()
}
