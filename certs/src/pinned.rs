//! Lets a self-signed server certificate be its own CA.
//!
//! `openssl req -x509` marks such a certificate as a CA, and chain validation refuses a CA as a
//! server's certificate.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use crate::summary::Summary;

/// Accepts a self-signed certificate that is one of `pinned`, byte for byte, if its name and dates
/// are right. Every other certificate goes to `chains`.
#[derive(Debug)]
pub(crate) struct PinnedOrChained {
    pub(crate) pinned: Vec<CertificateDer<'static>>,
    pub(crate) chains: Arc<WebPkiServerVerifier>,
    /// The CAs to name in the ClientHello, if any.
    pub(crate) hints: Option<Vec<DistinguishedName>>,
}

impl PinnedOrChained {
    /// The summary of `certificate`, if it is both pinned and self-signed.
    fn pinned_summary(&self, certificate: &CertificateDer) -> Option<Summary> {
        if !self.pinned.iter().any(|pinned| pinned == certificate) {
            return None;
        }
        let summary = Summary::of(certificate).ok()?;
        (summary.subject == summary.issuer).then_some(summary)
    }
}

impl ServerCertVerifier for PinnedOrChained {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(summary) = self.pinned_summary(end_entity) else {
            return self
                .chains
                .verify_server_cert(end_entity, intermediates, name, ocsp, now);
        };
        let now = UNIX_EPOCH + Duration::from_secs(now.as_secs());
        if now < summary.not_before {
            return Err(CertificateError::NotValidYet.into());
        }
        if now > summary.not_after {
            return Err(CertificateError::Expired.into());
        }
        // As in curl, the common name counts only where there is no alternative name.
        let common_name_matches = summary.hosts.is_empty()
            && summary
                .name
                .is_some_and(|common| common.eq_ignore_ascii_case(&name.to_str()));
        if !common_name_matches {
            verify_server_name(&ParsedCertificate::try_from(end_entity)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains
            .verify_tls13_signature(message, certificate, signature)
    }

    fn root_hint_subjects(&self) -> Option<&[DistinguishedName]> {
        self.hints.as_deref()
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
