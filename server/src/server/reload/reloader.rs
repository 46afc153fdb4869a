//! Keeps the [`Settings`] current: renewals, revocations, files that change, and reloads.

use super::Files;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use davkeep_certs::{Lifetimes, Summary, pem};
use rustls::sign::CertifiedKey;

use super::trust::Trust;
use super::watch::Watch;
use crate::access::Verifier;
use crate::config::Config;
use crate::net::listeners::Doors;
use crate::net::tls::{self, Public, Tls};
use crate::routes::context::{Settings, Site};
use crate::state::lock::{Request, Tenancy};
use crate::{Builder, Result};

/// How often to look. Renewals go by the wall clock too, since a timer stands still while the machine sleeps.
const TICK: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(5);

pub(crate) type AcmeCertificate = tokio::sync::watch::Receiver<Option<Arc<CertifiedKey>>>;

/// All calls block.
pub(crate) struct Upkeep {
    tenancy: Tenancy,
    trust: Trust,
    state_watch: Watch,
    /// When to read the state folder, even if it has not changed.
    due: SystemTime,
    lifetimes: Lifetimes,
    files: Files,
    acme: Option<AcmeCertificate>,
    config_file: Option<PathBuf>,
    root: PathBuf,
    /// The host of `--url`, and whether the operator has been told that it is shown another CA's certificate.
    host: String,
    has_warned: bool,
}

pub(crate) async fn run(upkeep: Arc<Mutex<Upkeep>>, site: Arc<Site>) {
    loop {
        tokio::time::sleep(TICK).await;
        let (upkeep, site) = (Arc::clone(&upkeep), Arc::clone(&site));
        let _ = tokio::task::spawn_blocking(move || {
            upkeep
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .tick(&site)
        })
        .await;
    }
}

impl Upkeep {
    pub(crate) fn new(
        builder: &Builder,
        doors: &Doors,
        tenancy: Tenancy,
        files: Files,
        acme: Option<AcmeCertificate>,
        root: PathBuf,
    ) -> Result<Self> {
        Ok(Self {
            state_watch: Watch::new(tenancy.state().pki().watched_folders()),
            trust: Trust::load(tenancy.state(), doors.hosts(), builder.lifetimes.server)?,
            due: SystemTime::now(),
            lifetimes: builder.lifetimes,
            config_file: builder.config.clone(),
            host: doors.public.host.clone(),
            has_warned: false,
            tenancy,
            files,
            acme,
            root,
        })
    }

    pub(crate) fn settings(&self) -> Result<Arc<Settings>> {
        self.settings_with(&self.files)
    }

    /// Writes what local clients need. A full disk stops no start, because the server can do without.
    pub(crate) fn begin(&mut self, site: &Site) -> Result<()> {
        self.note_certificates(site);
        let published = match self.publish(site) {
            Err(error) if !error.is_disk_full() => return Err(error),
            published => published.map(drop),
        };
        site.status
            .report("certificates", &published.and(self.tenancy.announce()));
        Ok(())
    }

    /// Reads the configuration again. Unless all of it is good, nothing changes.
    pub(crate) fn reload(&mut self, site: &Site) -> Result<()> {
        let Some(path) = &self.config_file else {
            return Ok(());
        };
        let loaded = Config::load(path, Some(&self.root)).and_then(|config| {
            config.check_reloadable(&self.files.config.fixed_at_start())?;
            let files = Files::load(config)?;
            Ok((self.settings_with(&files)?, files))
        });
        site.status.report("configuration", &loaded);
        let (settings, files) = loaded?;
        site.settings.send_replace(settings);
        self.files = files;
        self.files.report_healthy(&site.status);
        self.note_certificates(site);
        tracing::info!("the configuration was reloaded");
        Ok(())
    }

    fn tick(&mut self, site: &Site) {
        let has_new_acme = self
            .acme
            .as_mut()
            .is_some_and(|acme| acme.borrow_and_update().has_changed());
        if self.files.refresh(&site.status) || has_new_acme {
            site.status.report("settings", &self.apply(site));
        }
        // Read first, so that all which was stored before a request is applied before it is confirmed.
        let requests = self.tenancy.requests();
        if self.state_watch.may_have_changed()
            || !requests.is_empty()
            || SystemTime::now() >= self.due
        {
            let next_renewal = self.follow_state(site, requests);
            site.status.report("certificates", &next_renewal);
            self.due = next_renewal.unwrap_or(SystemTime::now() + RETRY);
        }
    }

    /// Returns when the next renewal is due.
    fn follow_state(&mut self, site: &Site, requests: Vec<Request>) -> Result<SystemTime> {
        let followed = self
            .trust
            .refresh_clients()
            .and_then(|()| self.tenancy.reclaim());
        let renewed = if followed.is_ok() {
            self.trust.refresh_server()
        } else {
            Ok(())
        };
        // A revocation counts even when the rest of the state folder cannot be loaded.
        if self.trust.has_changed {
            self.apply(site)?;
            self.trust.has_changed = false;
        }
        followed?;
        let kept = self
            .tenancy
            .state()
            .pki()
            .keep_revocations(&self.trust.revocations);
        let published = kept.map_err(Into::into).and(self.publish(site));
        let announced = self.tenancy.announce();
        requests.into_iter().for_each(Request::confirm);
        renewed.and(announced).and(published)
    }

    fn apply(&mut self, site: &Site) -> Result<()> {
        site.settings.send_replace(self.settings()?);
        self.note_certificates(site);
        Ok(())
    }

    /// Updates `ca.crt` and `admin`'s files. Returns when the next renewal is due.
    fn publish(&self, site: &Site) -> Result<SystemTime> {
        let admin = self.tenancy.state().pki().publish(self.lifetimes.admin)?;
        site.status.set_expiry("admin", Some(admin.not_after));
        let server = Summary::of(&self.trust.server.cert[0]).ok();
        Ok(server
            .iter()
            .map(Summary::renew_at)
            .fold(admin.renew_at(), SystemTime::min))
    }

    /// Gives health their ends, and warns of one that cuts clients off.
    fn note_certificates(&mut self, site: &Site) {
        let acme = self.acme_certificate();
        let operators = self.files.certificate.value.as_ref();
        for (name, certificate) in [
            ("ca", self.trust.authorities.first()),
            ("server", self.trust.server.cert.first()),
            ("tls", operators.and_then(|pair| pair.cert.first())),
            ("acme", acme.as_ref().and_then(|pair| pair.cert.first())),
        ] {
            site.status.set_expiry(
                name,
                certificate
                    .and_then(|it| Summary::of(it).ok())
                    .map(|it| it.not_after),
            );
        }

        let Config { tls, acme, .. } = &self.files.config;
        let by_tls = tls
            .as_ref()
            .zip(operators)
            .is_some_and(|(tls, pair)| !tls.boot_only && tls::covers_host(pair, &self.host));
        let by_acme = acme
            .as_ref()
            .is_some_and(|acme| !acme.boot_only && acme.covers(&self.host));
        if (by_tls || by_acme) && !self.has_warned {
            let section = if by_tls { "[tls]" } else { "[acme]" };
            tracing::warn!(
                "WebDAV clients of {} are shown the certificate of {section}, so those that trust only ca.crt cannot connect; \
                 to keep showing them our own, set boot_only = true in {section}",
                self.host
            );
        }
        self.has_warned = by_tls || by_acme;
    }

    fn settings_with(&self, files: &Files) -> Result<Arc<Settings>> {
        let Files {
            config,
            passwords,
            client_cas,
            certificate,
            pointer_ca,
        } = files;
        let Trust {
            authorities,
            revocations,
            server,
            ..
        } = &self.trust;
        let is_mandatory = passwords.value.is_none();
        let verifier = Arc::new(Verifier::new(
            authorities,
            revocations,
            &client_cas.value,
            &config.allow,
            is_mandatory,
        )?);
        let operators = certificate
            .value
            .clone()
            .zip(config.tls.as_ref().map(|tls| tls.boot_only));
        let acme = self
            .acme_certificate()
            .zip(config.acme.as_ref().map(|acme| acme.boot_only));
        let public = operators
            .into_iter()
            .chain(acme)
            .map(|(certificate, boot_only)| Public {
                certificate,
                boot_only,
            });
        Ok(Arc::new(Settings {
            config: config.clone(),
            passwords: passwords.value.clone(),
            tls: Tls::new(public.collect(), Arc::clone(server), &verifier),
            verifier,
            own_cas: authorities.iter().map(pem::encode).collect(),
            public_ca: pointer_ca.clone(),
        }))
    }

    fn acme_certificate(&self) -> Option<Arc<CertifiedKey>> {
        self.acme.as_ref()?.borrow().clone()
    }
}
