//! The configuration, and the files that it names.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use davkeep_certs::{Summary, pem};
use rustls::sign::CertifiedKey;

use crate::access::{Passwords, Realm};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::routes::Status;

const CLIENT_CAS: &str = "client_cas";
const TLS: &str = "tls";
/// Some file systems keep the time in steps of two seconds.
const TIMESTAMP_RESOLUTION: Duration = Duration::from_secs(2);

// The names under which the health route reports each part.
const PASSWORDS: &str = "passwords";

/// Each part is refreshed on its own, so that one broken file holds up no other.
pub(crate) struct ConfigFiles {
    pub(crate) config: Config,
    pub(super) passwords: Watched<Option<Arc<Passwords>>>,
    pub(super) client_cas: Watched<Vec<Realm>>,
    /// The operator's certificate, from `[tls]`.
    pub(super) certificate: Watched<Option<Arc<CertifiedKey>>>,
    /// This is PEM. Only a reload reads it again.
    pub(super) pointer_ca: Option<String>,
}

impl ConfigFiles {
    pub(crate) fn load(config: Config) -> Result<Self> {
        let password_paths = match &config.passwords {
            Some(passwords) => vec![passwords.htpasswd.clone()],
            None => Vec::new(),
        };
        let client_ca_paths: Vec<PathBuf> = config.client_cas.values().cloned().collect();
        let certificate_paths = match &config.tls {
            Some(tls) => vec![tls.certificate.clone(), tls.key.clone()],
            None => Vec::new(),
        };
        Ok(Self {
            pointer_ca: load_pointer_ca(&config)?,
            passwords: Watched::new(&config, password_paths, load_passwords)?,
            client_cas: Watched::new(&config, client_ca_paths, load_client_cas)?,
            certificate: Watched::new(&config, certificate_paths, load_certificate)?,
            config,
        })
    }

    /// Loads the files that have changed. Returns whether any part has a new value.
    pub(super) fn refresh(&mut self, status: &Status) -> bool {
        let outcomes = [
            (PASSWORDS, self.passwords.refresh(&self.config)),
            (CLIENT_CAS, self.client_cas.refresh(&self.config)),
            (TLS, self.certificate.refresh(&self.config)),
        ];
        let mut has_new_value = false;
        for (part, outcome) in outcomes {
            if let Some(outcome) = outcome {
                status.report(part, &outcome);
                has_new_value |= outcome.is_ok();
            }
        }
        has_new_value
    }

    /// Clears any problems that were reported for the files of an earlier configuration.
    pub(super) fn report_healthy(&self, status: &Status) {
        let healthy: Result<()> = Ok(());
        for part in [PASSWORDS, CLIENT_CAS, TLS] {
            status.report(part, &healthy);
        }
    }
}

fn load_pointer_ca(config: &Config) -> Result<Option<String>> {
    let Some(path) = &config.boot.pointer_ca else {
        return Ok(None);
    };
    let certificates = pem::read_certificates(path)?;
    Ok(Some(certificates.iter().map(pem::encode).collect()))
}

fn load_passwords(config: &Config) -> Result<Option<Arc<Passwords>>> {
    let Some(section) = &config.passwords else {
        return Ok(None);
    };
    Ok(Some(Arc::new(Passwords::load(&section.htpasswd)?)))
}

fn load_client_cas(config: &Config) -> Result<Vec<Realm>> {
    let mut authorities = Vec::new();
    for (name, path) in &config.client_cas {
        authorities.push((name, pem::read_certificates(path)?));
    }
    Realm::outside(&authorities)
}

fn load_certificate(config: &Config) -> Result<Option<Arc<CertifiedKey>>> {
    let Some(tls) = &config.tls else {
        return Ok(None);
    };
    let certificate = pem::read_certified_key(&tls.certificate, &tls.key)?;
    if Summary::of(&certificate.cert[0]).is_ok_and(|summary| summary.hosts.is_empty()) {
        return Err(Error::malformed(
            &tls.certificate,
            "it has no subject alternative name (SAN), and clients ignore its common name; \
             issue it again with subjectAltName=DNS:HOST",
        ));
    }
    Ok(Some(Arc::new(certificate)))
}

/// Polls the metadata of files or folders, without reading them.
pub(super) struct ChangeDetector {
    paths: Vec<PathBuf>,
    /// One for each path. It is `None` if the path could not be found.
    last_stamps: Vec<Option<Stamp>>,
    /// Whether a change since the last poll is sure to have given another stamp.
    stamps_are_reliable: bool,
}

/// A value that is loaded from files, and loaded again when their bytes change.
pub(super) struct Watched<T> {
    pub(super) value: T,
    detector: ChangeDetector,
    contents: Vec<Option<Vec<u8>>>,
    load: fn(&Config) -> Result<T>,
}

#[derive(PartialEq)]
struct Stamp {
    inode: u64,
    len: u64,
    changed: SystemTime,
}

impl ChangeDetector {
    /// The first poll counts as a change.
    pub(super) fn new(paths: Vec<PathBuf>) -> Self {
        Self {
            paths,
            last_stamps: Vec::new(),
            stamps_are_reliable: false,
        }
    }

    pub(super) fn may_have_changed(&mut self) -> bool {
        let stamps: Vec<Option<Stamp>> = self.paths.iter().map(|path| Stamp::of(path)).collect();
        let may_have_changed = !self.stamps_are_reliable || stamps != self.last_stamps;
        self.stamps_are_reliable = stamps.iter().flatten().all(Stamp::is_reliable);
        self.last_stamps = stamps;
        may_have_changed
    }
}

impl<T> Watched<T> {
    pub(super) fn new(
        config: &Config,
        paths: Vec<PathBuf>,
        load: fn(&Config) -> Result<T>,
    ) -> Result<Self> {
        // The contents are read first. So an edit between the two steps is noticed later.
        let contents = read_all(&paths);
        let value = load(config)?;
        Ok(Self {
            value,
            detector: ChangeDetector::new(paths),
            contents,
            load,
        })
    }

    /// Returns `None` if the files are as they were. After an error, the old value stays.
    pub(super) fn refresh(&mut self, config: &Config) -> Option<Result<()>> {
        if !self.detector.may_have_changed() {
            return None;
        }
        let contents = read_all(&self.detector.paths);
        if contents == self.contents {
            return None;
        }
        self.contents = contents;
        match (self.load)(config) {
            Ok(value) => {
                self.value = value;
                Some(Ok(()))
            }
            Err(error) => Some(Err(error)),
        }
    }
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let metadata = fs::metadata(path).ok()?;
        let seconds = metadata.ctime().max(0).unsigned_abs();
        Some(Self {
            inode: metadata.ino(),
            len: metadata.len(),
            changed: UNIX_EPOCH + Duration::new(seconds, metadata.ctime_nsec() as u32),
        })
    }

    /// Whether a change now would get another time than this one.
    fn is_reliable(&self) -> bool {
        let distance_from_now = match self.changed.elapsed() {
            Ok(age) => age,
            Err(in_future) => in_future.duration(),
        };
        distance_from_now > TIMESTAMP_RESOLUTION
    }
}

fn read_all(paths: &[PathBuf]) -> Vec<Option<Vec<u8>>> {
    paths.iter().map(|path| fs::read(path).ok()).collect()
}
