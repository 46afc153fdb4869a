//! Tells the operator about the certificates that are in use.

use std::time::SystemTime;

use davkeep_certs::Summary;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use super::config_files::ConfigFiles;
use super::trust::Trust;
use crate::net::covers_host;
use crate::routes::Status;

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
