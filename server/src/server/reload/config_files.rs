//! The configuration, and the files that it names.

use std::sync::Arc;

use davkeep_certs::{Summary, pem};
use rustls::sign::CertifiedKey;

use super::watch::Watched;
use crate::access::{Passwords, Realm};
use crate::config::Config;
use crate::routes::Status;
use crate::{Error, Result};

/// What health calls the parts.
const PARTS: [&str; 3] = ["passwords", "client_cas", "tls"];

/// Its parts are loaded apart, so that one broken file holds up no other.
pub(crate) struct Files {
    pub(crate) config: Config,
    pub(crate) passwords: Watched<Option<Arc<Passwords>>>,
    pub(crate) client_cas: Watched<Vec<Realm>>,
    pub(crate) certificate: Watched<Option<Arc<CertifiedKey>>>,
    /// As PEM.
    pub(crate) pointer_ca: Option<String>,
}

impl Files {
    pub(crate) fn load(config: Config) -> Result<Self> {
        let htpasswd = config
            .passwords
            .iter()
            .map(|it| it.htpasswd.clone())
            .collect();
        let pair = config
            .tls
            .iter()
            .flat_map(|it| [it.certificate.clone(), it.key.clone()])
            .collect();
        let pointer_ca = config
            .boot
            .pointer_ca
            .as_deref()
            .map(pem::read_certificates)
            .transpose()?;
        Ok(Self {
            passwords: Watched::new(&config, htpasswd, passwords)?,
            client_cas: Watched::new(
                &config,
                config.client_cas.values().cloned().collect(),
                client_cas,
            )?,
            certificate: Watched::new(&config, pair, certificate)?,
            pointer_ca: pointer_ca.map(|all| all.iter().map(pem::encode).collect()),
            config,
        })
    }

    /// Loads the files that have changed, and returns whether any part is new.
    pub(crate) fn refresh(&mut self, status: &Status) -> bool {
        let Self {
            config,
            passwords,
            client_cas,
            certificate,
            ..
        } = self;
        let outcomes = [
            passwords.refresh(config),
            client_cas.refresh(config),
            certificate.refresh(config),
        ];
        let mut is_new = false;
        for (part, outcome) in PARTS.into_iter().zip(outcomes) {
            if let Some(outcome) = outcome {
                status.report(part, &outcome);
                is_new |= outcome.is_ok();
            }
        }
        is_new
    }

    /// For files that were just loaded.
    pub(crate) fn report_healthy(&self, status: &Status) {
        PARTS
            .into_iter()
            .for_each(|part| status.report(part, &Ok::<(), Error>(())));
    }
}

fn passwords(config: &Config) -> Result<Option<Arc<Passwords>>> {
    config
        .passwords
        .as_ref()
        .map(|it| Passwords::load(&it.htpasswd).map(Arc::new))
        .transpose()
}

fn client_cas(config: &Config) -> Result<Vec<Realm>> {
    let files = config
        .client_cas
        .iter()
        .map(|(name, path)| Ok((name, pem::read_certificates(path)?)));
    Realm::outside(&files.collect::<Result<Vec<_>>>()?)
}

fn certificate(config: &Config) -> Result<Option<Arc<CertifiedKey>>> {
    let Some(tls) = &config.tls else {
        return Ok(None);
    };
    let pair = pem::read_certified_key(&tls.certificate, &tls.key)?;
    if Summary::of(&pair.cert[0]).is_ok_and(|summary| summary.hosts.is_empty()) {
        let reason = "it has no subject alternative name (SAN), and clients ignore its common name; \
                      issue it again with subjectAltName=DNS:HOST";
        return Err(Error::malformed(&tls.certificate, reason));
    }
    Ok(Some(Arc::new(pair)))
}
