//! Lets a self-signed server certificate be its own CA.
//!
//! `openssl req -x509` marks such a certificate as a CA, and chain validation refuses a CA as a server's certificate.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

use crate::Summary;

/// Accepts a certificate that is, byte for byte, one of `trusted`, if its name and dates fit. All else goes to `chains`.
#[derive(Debug)]
pub(crate) struct PinnedOrChained {
    pub(crate) trusted: Vec<CertificateDer<'static>>,
    pub(crate) chains: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for PinnedOrChained {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let pinned = self
            .trusted
            .iter()
            .find(|it| *it == shown)
            .and_then(|it| Summary::of(it).ok());
        let Some(summary) = pinned.filter(|it| it.subject == it.issuer) else {
            return self
                .chains
                .verify_server_cert(shown, intermediates, name, ocsp, now);
        };
        let now = UNIX_EPOCH + Duration::from_secs(now.as_secs());
        if now < summary.not_before {
            return Err(CertificateError::NotValidYet.into());
        }
        if now > summary.not_after {
            return Err(CertificateError::Expired.into());
        }
        // As in curl, the common name counts only where there is no alternative name.
        let is_named = summary.hosts.is_empty()
            && summary
                .name
                .is_some_and(|common| common.eq_ignore_ascii_case(&name.to_str()));
        if !is_named {
            verify_server_name(&ParsedCertificate::try_from(shown)?, name)?;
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

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
