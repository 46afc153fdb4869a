//! The configuration, and the files that it names.

use std::path::PathBuf;
use std::sync::Arc;

use davkeep_certs::{Summary, pem};
use rustls::sign::CertifiedKey;

use super::watch::Watched;
use crate::access::{Passwords, Realm};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::routes::Status;

// The names under which the health route reports each part.
const PASSWORDS: &str = "passwords";
const CLIENT_CAS: &str = "client_cas";
const TLS: &str = "tls";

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
