//! The loop that looks for changes and puts them into effect.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use davkeep_certs::{Summary, pem};
use parking_lot::Mutex;
use rustls::sign::CertifiedKey;

use super::config_files::{ChangeDetector, ConfigFiles};
use super::trust::{ExternalCertificateWarning, Trust, report_expiries};
use crate::access::{Policy, RightsCache, Verifier};
use crate::config::Config;
use crate::error::Result;
use crate::net::{ExternalCertificate, Listeners, Shared, Snapshot, Tls};
use crate::routes::{Settings, Status};
use crate::server::builder::Options;
use crate::state::{RefreshRequest, StateLock};

/// Renewals are found by polling too. A long timer would stand still while the machine sleeps.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_DELAY: Duration = Duration::from_secs(5);

type AcmeReceiver = tokio::sync::watch::Receiver<Option<Arc<CertifiedKey>>>;

/// All calls block.
pub(crate) struct Reloader {
    state_lock: StateLock,
    trust: Trust,
    state_changes: ChangeDetector,
    /// Outside this time the state folder is read again, even if it has not changed. A clock that
    /// goes back leaves it too, because a certificate from the future must be replaced.
    fresh: Range<SystemTime>,
    admin_lifetime: Duration,
    config_path: Option<PathBuf>,
    config_files: ConfigFiles,
    acme: Option<AcmeReceiver>,
    root: PathBuf,
    boot_host: Option<String>,
    warning: ExternalCertificateWarning,
}

/// Polls for changes until the runtime ends.
pub(crate) async fn run(reloader: Arc<Mutex<Reloader>>, shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let reloader = Arc::clone(&reloader);
        let shared = Arc::clone(&shared);
        let _ = tokio::task::spawn_blocking(move || reloader.lock().poll(&shared)).await;
    }
}

impl Reloader {
    pub(in crate::server) fn new(
        options: &Options,
        listeners: &Listeners,
        state_lock: StateLock,
        config_files: ConfigFiles,
        acme: Option<AcmeReceiver>,
        root: PathBuf,
    ) -> Result<Self> {
        let state = state_lock.state();
        Ok(Self {
            state_changes: ChangeDetector::new(state.pki().watched_folders()),
            trust: Trust::load(state, listeners.hosts(), options.lifetimes.server)?,
            fresh: SystemTime::now()..SystemTime::UNIX_EPOCH,
            admin_lifetime: options.lifetimes.admin,
            config_path: options.config.clone(),
            boot_host: listeners.boot.as_ref().map(|boot| boot.host.clone()),
            warning: ExternalCertificateWarning::new(listeners.public.host.clone()),
            state_lock,
            config_files,
            acme,
            root,
        })
    }

    pub(crate) fn build_snapshot(&self) -> Result<Snapshot> {
        self.build_snapshot_with(&self.config_files)
    }

    /// Writes the files that local clients need. A full disk is only reported, because the server
    /// can run without those files.
    pub(crate) fn publish_at_start(&mut self, status: &Status) -> Result<()> {
        self.report_certificates(status);
        let published = match self.publish_client_files(status) {
            Ok(_) => Ok(()),
            Err(error) if error.is_disk_full() => Err(error),
            Err(error) => return Err(error),
        };
        let running_file = self.state_lock.write_running_file();
        status.report("certificates", &published.and(running_file));
        Ok(())
    }

    /// Reads the configuration again. Unless all of it is good, nothing changes.
    pub(crate) fn reload(&mut self, shared: &Shared) -> Result<()> {
        let Some(path) = &self.config_path else {
            return Ok(());
        };
        let status = &shared.context.status;
        let loaded = self.load_config(path);
        status.report("configuration", &loaded);
        let (config_files, snapshot) = loaded?;

        shared
            .context
            .former_groups
            .add_configured(&self.config_files.config.groups);
        shared.replace(snapshot);
        shared.context.trim_records();
        shared.context.check_audit();
        self.config_files = config_files;
        self.config_files.report_healthy(status);
        self.report_certificates(status);
        tracing::info!("the configuration was reloaded");
        Ok(())
    }

    fn load_config(&self, path: &Path) -> Result<(ConfigFiles, Snapshot)> {
        let mut config = Config::load(path, Some(&self.root))?;
        if self.config_files.config.is_test {
            config.enter_test_mode();
        }
        config.check_reloadable(&self.config_files.config.fixed_at_start())?;
        let config_files = ConfigFiles::load(config)?;
        let snapshot = self.build_snapshot_with(&config_files)?;
        Ok((config_files, snapshot))
    }

    fn poll(&mut self, shared: &Shared) {
        let status = &shared.context.status;
        let has_new_acme_certificate = match &mut self.acme {
            Some(acme) => acme.borrow_and_update().has_changed(),
            None => false,
        };
        let has_new_files = self.config_files.refresh(status);
        if has_new_files || has_new_acme_certificate {
            status.report("settings", &self.replace_snapshot(shared));
        }

        // The requests are read before the state. So whatever was stored before a request has been
        // applied by the time that the request is confirmed.
        let requests = RefreshRequest::pending(self.state_lock.state());
        if self.state_changes.may_have_changed()
            || !requests.is_empty()
            || !self.fresh.contains(&SystemTime::now())
        {
            let began = SystemTime::now();
            let next_renewal = self.refresh_from_state(shared, requests);
            status.report("certificates", &next_renewal);
            let now = SystemTime::now();
            self.fresh = began.max(now)..next_renewal.unwrap_or(now + RETRY_DELAY);
        }
    }

    /// Applies what the state folder holds, and renews what is due. Returns when the next renewal
    /// is due.
    fn refresh_from_state(
        &mut self,
        shared: &Shared,
        requests: Vec<RefreshRequest>,
    ) -> Result<SystemTime> {
        let loaded = self.load_state();
        let mut renewed = Ok(());
        if loaded.is_ok() {
            renewed = self.trust.refresh_server();
        }
        // A revocation counts even when the rest of the state folder cannot be loaded.
        if self.trust.has_changed {
            self.replace_snapshot(shared)?;
            self.trust.has_changed = false;
        }
        loaded?;

        // The change is in force now. So each of these writes is tried and the requests are
        // confirmed, even if one of them fails.
        let pki = self.state_lock.state().pki();
        let revocations_kept = pki.keep_revocations(&self.trust.revocations);
        let next_renewal = self.publish_client_files(&shared.context.status);
        let running_file = self.state_lock.write_running_file();
        for request in requests {
            request.confirm();
        }
        renewed?;
        running_file?;
        revocations_kept?;
        next_renewal
    }

    fn load_state(&mut self) -> Result<()> {
        self.trust.refresh_clients()?;
        self.state_lock.reacquire_if_replaced()
    }

    fn replace_snapshot(&mut self, shared: &Shared) -> Result<()> {
        shared.replace(self.build_snapshot()?);
        self.report_certificates(&shared.context.status);
        Ok(())
    }

    /// Updates `ca.crt` and `admin`'s files. Returns when the next renewal is due, whether it is of
    /// `admin`'s certificate or of the server's.
    fn publish_client_files(&self, status: &Status) -> Result<SystemTime> {
        let admin = self.state_lock.state().pki().publish(self.admin_lifetime)?;
        status.set_expiry("admin", Some(admin.not_after));
        match Summary::of(&self.trust.server_certificate.cert[0]) {
            Ok(server) => Ok(admin.renew_at().min(server.renew_at())),
            Err(_) => Ok(admin.renew_at()),
        }
    }

    fn report_certificates(&mut self, status: &Status) {
        let acme = self.acme_certificate();
        report_expiries(status, &self.config_files, &self.trust, acme.as_deref());
        self.warning.update(&self.config_files);
    }

    fn build_snapshot_with(&self, config_files: &ConfigFiles) -> Result<Snapshot> {
        build(
            config_files,
            &self.trust,
            self.acme_certificate(),
            self.boot_host.as_deref(),
        )
    }

    fn acme_certificate(&self) -> Option<Arc<CertifiedKey>> {
        self.acme.as_ref()?.borrow().clone()
    }
}

/// `boot_host` is the host by which machines reach the boot listener, if there is one.
pub(super) fn build(
    files: &ConfigFiles,
    trust: &Trust,
    acme_certificate: Option<Arc<CertifiedKey>>,
    boot_host: Option<&str>,
) -> Result<Snapshot> {
    let policy = build_policy(files, trust)?;
    let tls = Tls::new(
        external_certificates(files, acme_certificate),
        Arc::clone(&trust.server_certificate),
        trust.certificate_of_new_ca.clone(),
        &policy.verifier,
        boot_host,
    );

    let own_cas: String = trust.authorities.iter().map(pem::encode).collect();
    let all_cas = own_cas + files.pointer_ca.as_deref().unwrap_or_default();
    // A machine that is shown another CA's certificate has no use for the server's own CAs.
    let pointer_ca = if boot_host.is_some_and(|host| tls.has_external_certificate(host)) {
        files.pointer_ca.clone()
    } else {
        Some(all_cas.clone())
    };
    let settings = Arc::new(Settings {
        config: files.config.clone(),
        policy,
        pointer_ca,
        own_cas: trust.authorities.clone(),
        invitation_ca: all_cas,
    });
    Ok(Snapshot { tls, settings })
}

fn build_policy(files: &ConfigFiles, trust: &Trust) -> Result<Policy> {
    let passwords = files.passwords.value.clone();
    let requires_certificate = passwords.is_none();
    let rights = Arc::new(RightsCache::new(&files.config));
    let verifier = Verifier::new(
        &trust.authorities,
        &trust.revocations,
        &files.client_cas.value,
        &rights,
        requires_certificate,
    )?;
    Ok(Policy {
        verifier: Arc::new(verifier),
        passwords,
        rights,
    })
}

/// The operator's certificate comes first, so it is the one shown for a name that both have.
fn external_certificates(
    files: &ConfigFiles,
    acme_certificate: Option<Arc<CertifiedKey>>,
) -> Vec<ExternalCertificate> {
    let mut certificates = Vec::new();
    if let Some(section) = &files.config.tls
        && let Some(certificate) = files.certificate.value.clone()
    {
        certificates.push(ExternalCertificate {
            certificate,
            boot_only: section.boot_only,
        });
    }
    if let Some(section) = &files.config.acme
        && let Some(certificate) = acme_certificate
    {
        certificates.push(ExternalCertificate {
            certificate,
            boot_only: section.boot_only,
        });
    }
    certificates
}
