//! What every TLS configuration starts from.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::CertificateDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier};

pub use crate::crypto::crypto;
use crate::error::Result;
use crate::pem;
use crate::pinned::PinnedOrChained;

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
