//! Keeps the [`Settings`] current: renewals, revocations, files that change, and reloads.

use super::Files;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use davkeep_certs::{Lifetimes, Summary, pem};
use rustls::sign::CertifiedKey;

use super::trust::Trust;
use super::watch::Watch;
use crate::access::{Policy, RightsCache, Verifier};
use crate::config::Config;
use crate::net::listeners::Listeners;
use crate::net::shared::{Current, Shared};
use crate::net::tls::{self, Public, Tls};
use crate::routes::Settings;
use crate::state::lock::{Request, StateLock};
use crate::{Builder, Result};

/// How often to look. Renewals go by the wall clock too, since a timer stands still while the machine sleeps.
const TICK: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(5);

pub(crate) type AcmeCertificate = tokio::sync::watch::Receiver<Option<Arc<CertifiedKey>>>;

/// All calls block.
pub(crate) struct Reloader {
    state_lock: StateLock,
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
    boot_host: Option<String>,
}

pub(crate) async fn run(reloader: Arc<Mutex<Reloader>>, shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(TICK).await;
        let (reloader, shared) = (Arc::clone(&reloader), Arc::clone(&shared));
        let _ = tokio::task::spawn_blocking(move || {
            reloader
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .tick(&shared)
        })
        .await;
    }
}

impl Reloader {
    pub(crate) fn new(
        builder: &Builder,
        listeners: &Listeners,
        state_lock: StateLock,
        files: Files,
        acme: Option<AcmeCertificate>,
        root: PathBuf,
    ) -> Result<Self> {
        Ok(Self {
            state_watch: Watch::new(state_lock.state().pki().watched_folders()),
            trust: Trust::load(
                state_lock.state(),
                listeners.hosts(),
                builder.lifetimes.server,
            )?,
            due: SystemTime::now(),
            lifetimes: builder.lifetimes,
            config_file: builder.config.clone(),
            host: listeners.public.host.clone(),
            has_warned: false,
            boot_host: listeners.boot.as_ref().map(|boot| boot.host.clone()),
            state_lock,
            files,
            acme,
            root,
        })
    }

    pub(crate) fn settings(&self) -> Result<Current> {
        self.settings_with(&self.files)
    }

    /// Writes what local clients need. A full disk stops no start, because the server can do without.
    pub(crate) fn begin(&mut self, shared: &Shared) -> Result<()> {
        self.note_certificates(shared);
        let published = match self.publish(shared) {
            Err(error) if !error.is_disk_full() => return Err(error),
            published => published.map(drop),
        };
        shared
            .context
            .status
            .report("certificates", &published.and(self.state_lock.announce()));
        Ok(())
    }

    /// Reads the configuration again. Unless all of it is good, nothing changes.
    pub(crate) fn reload(&mut self, shared: &Shared) -> Result<()> {
        let Some(path) = &self.config_file else {
            return Ok(());
        };
        let loaded = Config::load(path, Some(&self.root)).and_then(|config| {
            config.check_reloadable(&self.files.config.fixed_at_start())?;
            let files = Files::load(config)?;
            Ok((self.settings_with(&files)?, files))
        });
        shared.context.status.report("configuration", &loaded);
        let (settings, files) = loaded?;
        shared.current.send_replace(settings);
        self.files = files;
        self.files.report_healthy(&shared.context.status);
        self.note_certificates(shared);
        tracing::info!("the configuration was reloaded");
        Ok(())
    }

    fn tick(&mut self, shared: &Shared) {
        let has_new_acme = self
            .acme
            .as_mut()
            .is_some_and(|acme| acme.borrow_and_update().has_changed());
        if self.files.refresh(&shared.context.status) || has_new_acme {
            shared
                .context
                .status
                .report("settings", &self.apply(shared));
        }
        // Read first, so that all which was stored before a request is applied before it is confirmed.
        let requests = self.state_lock.requests();
        if self.state_watch.may_have_changed()
            || !requests.is_empty()
            || SystemTime::now() >= self.due
        {
            let next_renewal = self.follow_state(shared, requests);
            shared.context.status.report("certificates", &next_renewal);
            self.due = next_renewal.unwrap_or(SystemTime::now() + RETRY);
        }
    }

    /// Returns when the next renewal is due.
    fn follow_state(&mut self, shared: &Shared, requests: Vec<Request>) -> Result<SystemTime> {
        let followed = self
            .trust
            .refresh_clients()
            .and_then(|()| self.state_lock.reclaim());
        let renewed = if followed.is_ok() {
            self.trust.refresh_server()
        } else {
            Ok(())
        };
        // A revocation counts even when the rest of the state folder cannot be loaded.
        if self.trust.has_changed {
            self.apply(shared)?;
            self.trust.has_changed = false;
        }
        followed?;
        let kept = self
            .state_lock
            .state()
            .pki()
            .keep_revocations(&self.trust.revocations);
        let published = kept.map_err(Into::into).and(self.publish(shared));
        let announced = self.state_lock.announce();
        requests.into_iter().for_each(Request::confirm);
        renewed.and(announced).and(published)
    }

    fn apply(&mut self, shared: &Shared) -> Result<()> {
        shared.current.send_replace(self.settings()?);
        self.note_certificates(shared);
        Ok(())
    }

    /// Updates `ca.crt` and `admin`'s files. Returns when the next renewal is due.
    fn publish(&self, shared: &Shared) -> Result<SystemTime> {
        let admin = self
            .state_lock
            .state()
            .pki()
            .publish(self.lifetimes.admin)?;
        shared
            .context
            .status
            .set_expiry("admin", Some(admin.not_after));
        let server = Summary::of(&self.trust.server.cert[0]).ok();
        Ok(server
            .iter()
            .map(Summary::renew_at)
            .fold(admin.renew_at(), SystemTime::min))
    }

    /// Gives health their ends, and warns of one that cuts clients off.
    fn note_certificates(&mut self, shared: &Shared) {
        let acme = self.acme_certificate();
        let operators = self.files.certificate.value.as_ref();
        for (name, certificate) in [
            ("ca", self.trust.authorities.first()),
            ("server", self.trust.server.cert.first()),
            ("tls", operators.and_then(|pair| pair.cert.first())),
            ("acme", acme.as_ref().and_then(|pair| pair.cert.first())),
        ] {
            shared.context.status.set_expiry(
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

    fn settings_with(&self, files: &Files) -> Result<Current> {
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
        let rights = Arc::new(RightsCache::new(config.allow.clone()));
        let verifier = Arc::new(Verifier::new(
            authorities,
            revocations,
            &client_cas.value,
            &rights,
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
        let tls = Tls::new(public.collect(), Arc::clone(server), &verifier);
        // A machine that is shown another CA's certificate has no use for our own CAs.
        let mut pointer_ca = pointer_ca.clone();
        if !self
            .boot_host
            .as_ref()
            .is_some_and(|host| tls.is_public(host))
        {
            let own: String = authorities.iter().map(pem::encode).collect();
            pointer_ca = Some(own + pointer_ca.as_deref().unwrap_or_default());
        }
        let settings = Arc::new(Settings {
            config: config.clone(),
            policy: Policy {
                verifier,
                passwords: passwords.value.clone(),
                rights,
            },
            pointer_ca,
        });
        Ok(Current { tls, settings })
    }

    fn acme_certificate(&self) -> Option<Arc<CertifiedKey>> {
        self.acme.as_ref()?.borrow().clone()
    }
}
