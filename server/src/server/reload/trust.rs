//! The server's own CAs, their revocations and its certificate, as the running server holds them.
//!
//! They follow the state folder, with two exceptions. The server never switches to an unrelated
//! CA, and it never forgets a revocation.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use davkeep_certs::{Pki, Revocations, Summary};
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use super::config_files::ConfigFiles;
use crate::error::{Error, Result};
use crate::net::covers_host;
use crate::routes::Status;
use crate::state::State;

/// All calls block.
pub(super) struct Trust {
    pki: Pki,
    state_folder: PathBuf,
    hosts: Vec<String>,
    server_lifetime: Duration,
    /// The oldest comes first.
    pub(super) authorities: Vec<CertificateDer<'static>>,
    pub(super) revocations: Arc<Revocations>,
    pub(super) server_certificate: Arc<CertifiedKey>,
    /// During a rotation, for hosts that trust only the new CA. They exist if the state folder is
    /// from a backup that was made before `ca retire`.
    pub(super) certificate_of_new_ca: Option<Arc<CertifiedKey>>,
    /// Whether any of the four fields above has changed since this was last cleared.
    pub(super) has_changed: bool,
}

impl Trust {
    /// The server's certificate names `hosts`, and lasts for `server_lifetime`.
    pub(super) fn load(
        state: &State,
        hosts: Vec<String>,
        server_lifetime: Duration,
    ) -> Result<Self> {
        let pki = state.pki();
        Ok(Self {
            authorities: pki.authority_certificates()?,
            revocations: Arc::new(pki.revocations()?),
            server_certificate: pki.server_certificate(&hosts, server_lifetime)?.pair,
            certificate_of_new_ca: pki.server_certificate_of_new_ca(&hosts, server_lifetime)?,
            has_changed: false,
            state_folder: state.folder().to_owned(),
            pki,
            hosts,
            server_lifetime,
        })
    }

    /// Reads the CAs and the revocations again. This needs no key and writes nothing, so a damaged
    /// key or a full disk cannot hold it up.
    pub(super) fn refresh_clients(&mut self) -> Result<()> {
        let authorities = self.pki.authority_certificates();
        // `ca rotate` and `ca retire` each keep one CA. If none is left, this is another folder.
        if let Ok(found) = &authorities
            && !found.iter().any(|ca| self.authorities.contains(ca))
        {
            return Err(Error::Invalid(format!(
                "{} now holds another CA; put the state folder back, or restart the server to use \
                 that CA",
                self.state_folder.display()
            )));
        }

        // A revocation counts even if the CAs cannot be read.
        let mut revocations = self.pki.revocations()?;
        revocations.extend(&self.revocations);
        if revocations != *self.revocations {
            self.revocations = Arc::new(revocations);
            self.has_changed = true;
        }

        let authorities = authorities?;
        if authorities != self.authorities {
            let names: Vec<String> = authorities
                .iter()
                .filter_map(|ca| Summary::of(ca).ok()?.name)
                .collect();
            tracing::info!("the CAs are now: {}", names.join(", "));
            self.authorities = authorities;
            self.has_changed = true;
        }
        Ok(())
    }

    /// Renews the server's certificate if it is due. A new one is used even if it cannot be stored.
    pub(super) fn refresh_server(&mut self) -> Result<()> {
        let current = self
            .pki
            .server_certificate(&self.hosts, self.server_lifetime)?;
        if current.pair.cert != self.server_certificate.cert {
            self.has_changed = true;
        }
        self.server_certificate = current.pair;
        if self.has_changed {
            self.certificate_of_new_ca = self
                .pki
                .server_certificate_of_new_ca(&self.hosts, self.server_lifetime)?;
        }
        Ok(current.saved?)
    }
}

/// Warns when WebDAV clients begin to be shown another CA's certificate. That locks out those who
/// trust only the server's own CA.
pub(super) struct ExternalCertificateWarning {
    /// The host by which clients reach WebDAV.
    host: String,
    has_warned: bool,
}

impl ExternalCertificateWarning {
    pub(super) fn new(host: String) -> Self {
        Self {
            host,
            has_warned: false,
        }
    }

    pub(super) fn update(&mut self, files: &ConfigFiles) {
        let section = self.responsible_section(files);
        if let Some(section) = section
            && !self.has_warned
        {
            tracing::warn!(
                "WebDAV clients of {} are shown the certificate of {section}, so those that trust \
                 only ca.crt cannot connect; to keep showing them our own, set boot_only = true in \
                 {section}",
                self.host
            );
        }
        self.has_warned = section.is_some();
    }

    /// The section of the configuration whose certificate WebDAV clients are shown, if any.
    fn responsible_section(&self, files: &ConfigFiles) -> Option<&'static str> {
        if let Some(tls) = &files.config.tls
            && let Some(certificate) = &files.certificate.value
            && !tls.boot_only
            && covers_host(certificate, &self.host)
        {
            return Some("[tls]");
        }
        if let Some(acme) = &files.config.acme
            && !acme.boot_only
            && acme.covers(&self.host)
        {
            return Some("[acme]");
        }
        None
    }
}

/// Records when each certificate expires, for the health and metrics routes.
pub(super) fn report_expiries(
    status: &Status,
    files: &ConfigFiles,
    trust: &Trust,
    acme_certificate: Option<&CertifiedKey>,
) {
    let tls_certificate = files.certificate.value.as_deref();
    status.set_expiry("ca", trust.authorities.first().and_then(expiry));
    status.set_expiry("server", leaf_expiry(&trust.server_certificate));
    status.set_expiry("tls", tls_certificate.and_then(leaf_expiry));
    status.set_expiry("acme", acme_certificate.and_then(leaf_expiry));
}

fn leaf_expiry(chain: &CertifiedKey) -> Option<SystemTime> {
    expiry(chain.cert.first()?)
}

fn expiry(certificate: &CertificateDer) -> Option<SystemTime> {
    Some(Summary::of(certificate).ok()?.not_after)
}
