//! The mutual TLS between the CLI and its plugin.

use std::sync::Arc;

use anyhow::{Context, Result};
use davkeep_certs::{pem, tls};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use tokio_rustls::TlsAcceptor;

pub(super) struct Tls {
    pub(super) acceptor: TlsAcceptor,
    /// Our own certificate, which the handshake tells the CLI to trust.
    pub(super) certificate: CertificateDer<'static>,
}

impl Tls {
    /// Returns `None` if the CLI has turned TLS off.
    pub(super) fn from_env() -> Result<Option<Self>> {
        let cli_pem = std::env::var_os("PLUGIN_CLIENT_CERT").unwrap_or_default();
        if cli_pem.is_empty() {
            return Ok(None);
        }

        let verifier = PinnedCertificate {
            certificate: pem::certificates(cli_pem.as_encoded_bytes())
                .context("cannot read PLUGIN_CLIENT_CERT")?
                .remove(0),
            algorithms: tls::crypto().signature_verification_algorithms,
        };
        let key = davkeep_certs::new_key()?;
        let certificate = rcgen::CertificateParams::new(["localhost".to_owned()])?
            .self_signed(&key)?
            .der()
            .clone();
        let mut config = tls::server()
            .with_client_cert_verifier(Arc::new(verifier))
            .with_single_cert(vec![certificate.clone()], key.into())?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Some(Self {
            acceptor: Arc::new(config).into(),
            certificate,
        }))
    }
}

/// Admits only the holder of one exact certificate.
///
/// Chain validation would refuse the CLI's certificate, because it is marked as a CA.
#[derive(Debug)]
struct PinnedCertificate {
    certificate: CertificateDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientCertVerifier for PinnedCertificate {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if *presented == self.certificate {
            Ok(ClientCertVerified::assertion())
        } else {
            Err(CertificateError::UnknownIssuer.into())
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
