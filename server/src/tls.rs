//! The TLS configuration, made from the state folder.

use std::sync::Arc;

use davkeep_certs::{Pki, pem};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::SingleCertAndKey;
use rustls::{RootCertStore, ServerConfig};

use crate::Result;

pub(crate) fn configure(pki: &Pki) -> Result<ServerConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(pem::read_certificates(&pki.ca_path())?);
    let clients = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), davkeep_certs::crypto())
        .build()
        .map_err(|error| rustls::Error::General(error.to_string()))?;
    let (chain, key) = pki.server_paths();
    let mut config = ServerConfig::builder_with_provider(davkeep_certs::crypto())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(pem::read_certified_key(&chain, &key)?)));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}
