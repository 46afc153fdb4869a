//! What every TLS configuration starts from.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier};

use crate::pinned::PinnedOrChained;
use crate::{Result, pem};

const SUITES: &str = "the provider has suites for TLS 1.2 and 1.3";

/// The one crypto provider.
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// A client that trusts `authorities`, or else the system's, and shows `identity` when it is asked for one.
pub fn client(
    authorities: Option<Vec<CertificateDer<'static>>>,
    identity: Option<CertifiedKey>,
) -> ClientConfig {
    let trusted = authorities.clone().unwrap_or_default();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        authorities.unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
    );
    let builder = ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .expect(SUITES);
    let roots = Arc::new(roots);
    let builder =
        match WebPkiServerVerifier::builder_with_provider(Arc::clone(&roots), crypto()).build() {
            Ok(chains) => builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(PinnedOrChained { trusted, chains })),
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

/// [`client`], from the PEM files of the CAs, and of a certificate and its key.
pub fn client_from_files(
    authorities: &Path,
    identity: Option<(&Path, &Path)>,
) -> Result<ClientConfig> {
    let identity = identity
        .map(|(chain, key)| pem::read_certified_key(chain, key))
        .transpose()?;
    Ok(client(Some(pem::read_certificates(authorities)?), identity))
}

/// A server that has yet to be told whom to admit and what to show.
pub fn server() -> ConfigBuilder<ServerConfig, WantsVerifier> {
    ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .expect(SUITES)
}
