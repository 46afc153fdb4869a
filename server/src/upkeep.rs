//! Keeps the [`Settings`] current: renewals, revocations, files that change, and reloads.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use davkeep_certs::{Lifetimes, Pki, Summary, Trust, pem};
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use crate::access::{Passwords, Verifier};
use crate::config::Config;
use crate::site::{Settings, Site};
use crate::state::State;
use crate::tls::Tls;
use crate::{Error, Result};

/// How often to look. Renewals go by the wall clock too, since a timer stands still while the machine sleeps.
const TICK: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(5);

/// Its parts are loaded apart, so that one broken file holds up no revocation. All calls block.
pub(crate) struct Upkeep {
    own: Own,
    config_file: Option<PathBuf>,
    root: PathBuf,
    state: PathBuf,
    files: Files,
}

/// Our own CA and certificates.
struct Own {
    pki: Pki,
    hosts: Vec<String>,
    lifetimes: Lifetimes,
    /// `None` while it cannot be read, which counts as a change, so that the load reports why.
    edition: Option<Vec<String>>,
    trust: Trust,
    due: SystemTime,
}

/// The configuration, and the files that it names.
struct Files {
    config: Config,
    passwords: Watched<Option<Arc<Passwords>>>,
    client_cas: Watched<Vec<(String, Vec<CertificateDer<'static>>)>>,
    certificate: Watched<Option<Arc<CertifiedKey>>>,
    acme: Watched<Option<Arc<CertifiedKey>>>,
    pointer_ca: Option<String>,
}

/// A value made from files, and made again when their bytes change.
struct Watched<T> {
    value: T,
    paths: Vec<PathBuf>,
    contents: Vec<Option<Vec<u8>>>,
    make: fn(&Config, &[PathBuf]) -> Result<T>,
}

pub(crate) async fn run(upkeep: Arc<Mutex<Upkeep>>, site: Arc<Site>) {
    loop {
        tokio::time::sleep(TICK).await;
        let (upkeep, site) = (Arc::clone(&upkeep), Arc::clone(&site));
        let _ = tokio::task::spawn_blocking(move || upkeep.lock().unwrap_or_else(PoisonError::into_inner).tick(&site))
            .await;
    }
}

impl Upkeep {
    pub(crate) fn new(
        state: &State,
        hosts: Vec<String>,
        lifetimes: Lifetimes,
        config: Config,
        config_file: Option<PathBuf>,
        root: PathBuf,
    ) -> Result<Self> {
        let (pki, state) = (state.pki(), state.folder().to_owned());
        let (files, edition, trust) =
            (Files::load(config, &state)?, pki.edition().ok(), pki.load(&hosts, lifetimes.server)?);
        Ok(Self {
            own: Own { pki, hosts, lifetimes, edition, trust, due: SystemTime::now() },
            config_file,
            root,
            state,
            files,
        })
    }

    pub(crate) fn settings(&self) -> Result<Arc<Settings>> {
        self.files.settings(&self.own.trust)
    }

    /// Writes what local clients need, and notes when the next renewal is due.
    pub(crate) fn publish(&mut self, site: &Site) -> Result<()> {
        let admin = self.own.pki.publish(self.own.lifetimes.admin)?;
        let summary = |certificate: &CertificateDer| Summary::of(certificate).ok();
        let server = summary(&self.own.trust.server.cert[0]);
        self.own.due = server.iter().chain([&admin]).map(Summary::renew_at).min().unwrap_or(self.own.due);
        let [public, acme] = [&self.files.certificate, &self.files.acme].map(|it| summary(&it.value.as_ref()?.cert[0]));
        let ca = summary(&self.own.trust.authorities[0]);
        for (name, summary) in [("ca", ca), ("server", server), ("admin", Some(admin)), ("tls", public), ("acme", acme)]
        {
            site.status.set_expiry(name, summary.map(|it| it.not_after));
        }
        Ok(())
    }

    fn tick(&mut self, site: &Site) {
        let Files { config, passwords, client_cas, certificate, acme, .. } = &mut self.files;
        let revocations = self.own.trust.revoked.len();
        let outcomes = [
            ("certificates", self.own.refresh()),
            ("passwords", passwords.refresh(config)),
            ("client_cas", client_cas.refresh(config)),
            ("tls", certificate.refresh(config)),
            ("acme certificate", acme.refresh(config)),
        ];
        // A revocation counts even when the rest of the state folder cannot be loaded.
        let mut changed = self.own.trust.revoked.len() != revocations;
        for (part, outcome) in outcomes.iter().filter_map(|(part, outcome)| Some((part, outcome.as_ref()?))) {
            site.status.report(part, outcome);
            changed |= outcome.is_ok();
        }
        if changed {
            let applied =
                self.settings().map(|settings| site.settings.send_replace(settings)).and_then(|_| self.publish(site));
            site.status.report("settings", &applied);
        }
    }

    /// Reads the configuration again. Unless all of it is good, nothing changes.
    pub(crate) fn reload(&mut self, site: &Site) -> Result<()> {
        let Some(path) = &self.config_file else { return Ok(()) };
        let loaded = Config::load(path, &self.root)
            .and_then(|config| self.files.successor(config, &self.state))
            .and_then(|files| Ok((files.settings(&self.own.trust)?, files)));
        site.status.report("configuration", &loaded);
        let (settings, files) = loaded?;
        self.files = files;
        site.settings.send_replace(settings);
        ["passwords", "client_cas", "tls"].into_iter().for_each(|part| site.status.report(part, &Ok::<(), String>(())));
        tracing::info!("the configuration was reloaded");
        self.publish(site)
    }
}

impl Own {
    /// `None` if nothing was due.
    fn refresh(&mut self) -> Option<Result<()>> {
        let edition = self.pki.edition().ok();
        if edition == self.edition && SystemTime::now() < self.due {
            return None;
        }
        (self.edition, self.due) = (edition, SystemTime::now() + RETRY);
        // First, and apart: a damaged key or a full disk must not hold up a revocation.
        self.trust.revoked.extend(self.pki.revoked().unwrap_or_default());
        Some(self.pki.load(&self.hosts, self.lifetimes.server).map(|trust| self.trust = trust).map_err(Into::into))
    }
}

impl Files {
    fn load(config: Config, state: &Path) -> Result<Self> {
        let passwords = config.passwords.iter().map(|it| it.htpasswd.clone()).collect();
        let certificate = config.tls.iter().flat_map(|it| [it.certificate.clone(), it.key.clone()]).collect();
        Ok(Self {
            passwords: Watched::new(&config, passwords, |config, _| {
                config.passwords.as_ref().map(|it| Passwords::load(&it.htpasswd).map(Arc::new)).transpose()
            })?,
            client_cas: Watched::new(&config, config.client_cas.values().cloned().collect(), |config, _| {
                config.client_cas.iter().map(|(name, path)| Ok((name.clone(), pem::read_certificates(path)?))).collect()
            })?,
            certificate: Watched::new(&config, certificate, |config, _| {
                config
                    .tls
                    .as_ref()
                    .map(|it| Ok(Arc::new(pem::read_certified_key(&it.certificate, &it.key)?)))
                    .transpose()
            })?,
            acme: Watched::new(
                &config,
                config.acme.iter().map(|acme| acme.certificate_path(state)).collect(),
                |_, paths| {
                    paths
                        .first()
                        .filter(|path| path.exists())
                        .map(|path| Ok(Arc::new(pem::read_certified_key(path, path)?)))
                        .transpose()
                },
            )?,
            pointer_ca: config
                .boot
                .pointer_ca
                .as_deref()
                .map(pem::read_certificates)
                .transpose()?
                .map(|all| all.iter().map(pem::encode).collect()),
            config,
        })
    }

    fn successor(&self, config: Config, state: &Path) -> Result<Self> {
        if config.acme != self.config.acme || config.boot.http_listen != self.config.boot.http_listen {
            return Err(Error::Invalid("a change to [acme] or to http_listen needs a restart".to_owned()));
        }
        Self::load(config, state)
    }

    fn settings(&self, own: &Trust) -> Result<Arc<Settings>> {
        let passwords = self.passwords.value.clone();
        let verifier = Verifier::new(own, &self.client_cas.value, &self.config.allow, passwords.is_none())
            .map_err(|error| Error::Certificate(format!("cannot use a CA for clients: {error}")))?;
        let verifier = Arc::new(verifier);
        let tls = Tls::new(
            self.certificate.value.iter().chain(&self.acme.value).chain([&own.server]).cloned().collect(),
            &verifier,
        );
        Ok(Arc::new(Settings {
            config: self.config.clone(),
            passwords,
            verifier,
            tls,
            own_cas: own.authorities.iter().map(pem::encode).collect(),
            public_ca: self.pointer_ca.clone(),
        }))
    }
}

impl<T> Watched<T> {
    fn new(config: &Config, paths: Vec<PathBuf>, make: fn(&Config, &[PathBuf]) -> Result<T>) -> Result<Self> {
        Ok(Self { contents: contents(&paths), value: make(config, &paths)?, paths, make })
    }

    /// `None` if the files are as they were. After an error, the old value stays.
    fn refresh(&mut self, config: &Config) -> Option<Result<()>> {
        self.contents = Some(contents(&self.paths)).filter(|contents| *contents != self.contents)?;
        Some((self.make)(config, &self.paths).map(|value| self.value = value))
    }
}

fn contents(paths: &[PathBuf]) -> Vec<Option<Vec<u8>>> {
    paths.iter().map(|path| std::fs::read(path).ok()).collect()
}
