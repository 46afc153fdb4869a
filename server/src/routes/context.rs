//! What all requests of one running server share.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use davkeep_certs::Revocations;
use davkeep_certs::acme::Proofs;
use http::StatusCode;
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::status::Status;
use crate::access::{FormerGroups, Policy, Throttle, VerifiedClient};
use crate::audit::{Audit, AuditEntry};
use crate::config::Config;
use crate::enrolments::Enrolments;
use crate::files::{Files, Watch, Watchers, check_path_length};
use crate::http::Refusal;
use crate::intercept::Interceptor;
use crate::links::Links;
use crate::reports::Reports;
use crate::state::{DigestKeys, LocalLogin, State};
use crate::store::{OpenFile, StorePath};

/// The server looks for new revocations several times a second.
const REVOCATION_TIMEOUT: Duration = Duration::from_secs(10);
const MOST: usize = 10_000;

/// The parts that last as long as the server.
pub(crate) struct Context {
    pub(crate) files: Arc<Files>,
    pub(crate) state: State,
    pub(crate) digest_keys: DigestKeys,
    pub(crate) links: Links,
    pub(crate) audit: Arc<Audit>,
    pub(crate) good_configs: GoodConfigs,
    pub(crate) enrolments: Enrolments,
    pub(crate) reports: Reports,
    /// The address that others reach the mTLS listener by.
    pub(crate) url: String,
    /// `None` without a boot listener.
    pub(crate) boot_url: Option<String>,
    /// `None` without a local listener.
    pub(crate) local_login: Option<LocalLogin>,
    /// Wakes the held requests of one host. The paths are the IDs of enrolments.
    pub(crate) regrouped: Arc<Watchers>,
    pub(crate) former_groups: FormerGroups,
    pub(crate) proofs: Arc<Proofs>,
    pub(crate) throttle: Throttle,
    pub(crate) status: Status,
    /// A request comes with the settings of its start. One that waits finds newer ones here.
    pub(crate) latest: watch::Sender<Arc<Settings>>,
    /// Without it, requests are neither recorded nor given faults.
    pub(crate) interceptor: Option<Interceptor>,
    /// Cancelled when the server stops.
    pub(crate) stop: CancellationToken,
}

/// The parts that a reload, a renewal or a revocation can change. It is replaced as a whole.
pub(crate) struct Settings {
    pub(crate) config: Config,
    pub(crate) policy: Policy,
    /// The CAs that a booting machine needs in order to trust the boot listener, as PEM.
    pub(crate) pointer_ca: Option<String>,
    /// Our own CAs, oldest first.
    pub(crate) own_cas: Vec<CertificateDer<'static>>,
    /// Our own CAs and the operator's `pointer_ca`, as PEM.
    pub(crate) invitation_ca: String,
}

impl Context {
    /// Tells of each change of this client's groups.
    pub(super) fn watch_groups(&self, peer: &Peer) -> Watch {
        let id = peer.identity.as_ref().and_then(|client| client.enrolment());
        self.regrouped
            .watch(&StorePath::from_text(id.unwrap_or("none")).unwrap_or_default())
    }

    pub(super) fn groups_have_changed(&self, id: &str) {
        self.regrouped
            .notify(&[StorePath::from_text(id).unwrap_or_default()]);
    }

    /// Removes the old versions and audit lines that the settings have no room for. Blocks.
    pub(crate) fn trim_records(&self) {
        let settings = Arc::clone(&self.latest.borrow());
        let Config { history, audit, .. } = &settings.config;
        let versions = history
            .as_ref()
            .map(|it| self.files.history().trim(it.keep.get()));
        self.status.report("history", &versions.transpose());
        let lines = audit.as_ref().map(|it| self.audit.trim(it.size.0));
        self.status.report("audit_size", &lines.transpose());
    }

    /// Returns once the server acts on a revocation that has been stored.
    pub(super) async fn wait_until_revoked(
        &self,
        is_among: impl Fn(&Revocations) -> bool,
    ) -> Result<(), Refusal> {
        let mut latest = self.latest.subscribe();
        let is_in_force =
            |settings: &Arc<Settings>| is_among(settings.policy.verifier.revocations());
        let in_force = async { latest.wait_for(is_in_force).await.is_ok() };
        if tokio::time::timeout(REVOCATION_TIMEOUT, in_force).await == Ok(true) {
            return Ok(());
        }
        let reason =
            "the revocation is stored, but not in force yet; the server's log has the cause";
        Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason))
    }

    /// Machines boot from this server, so a `.ign` file must be an Ignition config.
    pub(super) fn checks_ignition(&self, settings: &Settings) -> bool {
        self.boot_url.is_some() || settings.config.boot.http_listen.is_some()
    }

    pub(crate) fn audit_entry(&self, settings: &Settings, client: IpAddr) -> AuditEntry {
        let config = settings.config.audit.as_ref();
        config.map_or_else(AuditEntry::default, |config| {
            AuditEntry::new(&self.audit, config, client)
        })
    }

    /// Tells commands whether there is an audit record, and health whether it works. Blocks.
    pub(crate) fn check_audit(&self) {
        let settings = Arc::clone(&self.latest.borrow());
        let config = settings.config.audit.as_ref();
        let published = self
            .audit
            .publish(config)
            .map_err(|error| error.to_string());
        let written = config.map_or(Ok(()), |_| self.audit.health());
        self.status.report("audit", &written.and(published));
    }

    /// Tells health whether the disks have room. Blocks.
    pub(crate) fn check_disks(&self) {
        let root_is_full = self.files.store().is_full();
        for (part, is_full) in [("root", root_is_full), ("state", self.state.is_full())] {
            let outcome = if is_full {
                Err("its disk is full")
            } else {
                Ok(())
            };
            self.status.report(part, &outcome);
        }
        self.status
            .report("root_folder", &self.files.store().root_inode());
    }
}

impl Settings {
    pub(super) fn parse_path(&self, url_path: &str) -> Result<StorePath, Refusal> {
        let path = StorePath::from_url(url_path)?;
        check_path_length(path.as_bytes().len(), &self.config.limits)?;
        Ok(path)
    }
}

/// Does work that may wait for the disk, away from the threads that serve connections.
pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    let task = tokio::task::spawn_blocking(work);
    task.await.map_err(io::Error::from)?
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ListenerKind {
    /// WebDAV and the API, behind mutual TLS.
    Dav,
    /// WebDAV over plain HTTP on loopback, behind one login.
    Local,
    /// Links and public folders, over TLS without client certificates.
    Boot,
    /// Public folders over plain HTTP, and ACME's HTTP-01.
    Public,
    /// ACME's HTTP-01 alone.
    Challenge,
}

/// A client, as the current settings see it.
#[derive(Clone)]
pub(crate) struct Peer {
    pub(crate) listener: ListenerKind,
    pub(crate) address: SocketAddr,
    pub(crate) settings: Arc<Settings>,
    /// `None` without a client certificate.
    pub(crate) identity: Option<Arc<VerifiedClient>>,
    /// That of the present request.
    pub(crate) audit: AuditEntry,
}

/// Their ETags. Any change to a file gives it another.
#[derive(Default)]
pub(crate) struct GoodConfigs(Mutex<HashSet<String>>);

impl GoodConfigs {
    pub(super) fn contains(&self, file: &OpenFile) -> bool {
        self.0.lock().contains(&file.entry.etag())
    }

    pub(super) fn insert(&self, file: &OpenFile) {
        let mut etags = self.0.lock();
        if etags.len() == MOST {
            etags.clear();
        }
        etags.insert(file.entry.etag());
    }
}
