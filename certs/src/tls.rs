//! What every TLS configuration starts from.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, DistinguishedName, Error,
    RootCertStore, ServerConfig, SignatureScheme, WantsVerifier,
};

use crate::error::Result;
use crate::pem;
use crate::summary::Summary;

pub use crate::crypto::crypto;

const HAS_SUITES: &str = "the provider has suites for TLS 1.2 and 1.3";

/// A client that trusts `authorities`, or else the system's CAs. It presents `identity` when a
/// server asks for a certificate.
pub fn client(
    authorities: Option<Vec<CertificateDer<'static>>>,
    identity: Option<CertifiedKey>,
) -> ClientConfig {
    build_client(authorities, identity, false)
}

/// Like [`client`], for a client that trusts only davkeep's own CAs. It names them in its
/// ClientHello (RFC 8446, section 4.2.4). So the server shows its own certificate, even if it has
/// one from ACME or from the operator too.
pub fn client_of_own_ca(
    authorities: Vec<CertificateDer<'static>>,
    identity: Option<CertifiedKey>,
) -> ClientConfig {
    build_client(Some(authorities), identity, true)
}

/// Like [`client`], but reads PEM files. `identity` is the paths of a certificate and its key.
pub fn client_from_files(
    authorities: &Path,
    identity: Option<(&Path, &Path)>,
) -> Result<ClientConfig> {
    let identity = match identity {
        Some((chain, key)) => Some(pem::read_certified_key(chain, key)?),
        None => None,
    };
    Ok(client(Some(pem::read_certificates(authorities)?), identity))
}

/// The start of a server's configuration. The caller adds a client verifier and a certificate.
pub fn server() -> ConfigBuilder<ServerConfig, WantsVerifier> {
    ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .expect(HAS_SUITES)
}

/// Accepts a self-signed certificate that is one of `pinned`, byte for byte, if its name and dates
/// are right. Every other certificate goes to `chains`.
///
/// `openssl req -x509` marks such a certificate as a CA, and chain validation refuses a CA as a
/// server's certificate.
#[derive(Debug)]
struct PinnedOrChained {
    pinned: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
    /// The CAs to name in the ClientHello, if any.
    hints: Option<Vec<DistinguishedName>>,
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

fn build_client(
    authorities: Option<Vec<CertificateDer<'static>>>,
    identity: Option<CertifiedKey>,
    names_authorities: bool,
) -> ClientConfig {
    let pinned = authorities.clone().unwrap_or_default();
    let authorities = authorities.unwrap_or_else(|| rustls_native_certs::load_native_certs().certs);
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    let hints = names_authorities.then(|| roots.subjects());
    let roots = Arc::new(roots);

    let builder = ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .expect(HAS_SUITES);
    let chains = WebPkiServerVerifier::builder_with_provider(Arc::clone(&roots), crypto()).build();
    let builder = match chains {
        Ok(chains) => builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(PinnedOrChained {
                pinned,
                chains,
                hints,
            })),
        // There is no root, so every server is refused.
        Err(_) => builder.with_root_certificates(roots),
    };
    match identity {
        Some(identity) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
        None => builder.with_no_client_auth(),
    }
}
