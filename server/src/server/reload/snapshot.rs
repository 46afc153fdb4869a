//! Builds the settings that connections use.

use std::sync::Arc;

use davkeep_certs::pem;
use rustls::sign::CertifiedKey;

use super::config_files::ConfigFiles;
use super::trust::Trust;
use crate::access::{Policy, RightsCache, Verifier};
use crate::error::Result;
use crate::net::{ExternalCertificate, Snapshot, Tls};
use crate::routes::Settings;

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
