//! The answers to a CA's TLS-ALPN-01 and HTTP-01 challenges.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rcgen::{CertificateParams, CustomExtension};
use rustls::ServerConfig;
use rustls::server::ClientHello;
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::error::BoxError;
use crate::crypto::{crypto, new_key};
use crate::tls;

/// The protocol that a TLS-ALPN-01 validator offers. No HTTP may be served on such a connection.
pub const ALPN: &[u8] = b"acme-tls/1";

/// What the listeners present to a validator while a challenge is open.
#[derive(Default)]
pub struct Proofs {
    tls_by_name: Mutex<HashMap<String, Arc<ServerConfig>>>,
    http_by_token: Mutex<HashMap<String, String>>,
}

impl Proofs {
    /// The configuration for a TLS-ALPN-01 validator. It is `None` for every other client.
    pub fn tls(&self, hello: &ClientHello) -> Option<Arc<ServerConfig>> {
        if !hello.alpn()?.eq([ALPN]) {
            return None;
        }
        let name = hello.server_name()?;
        self.tls_by_name.lock().get(name).cloned()
    }

    /// The body to send to an HTTP-01 validator that asks for `path`.
    pub fn http(&self, path: &str) -> Option<String> {
        let token = path.strip_prefix("/.well-known/acme-challenge/")?;
        self.http_by_token.lock().get(token).cloned()
    }

    pub(super) fn add_tls(&self, name: &str, digest: &[u8]) -> Result<(), BoxError> {
        let key = new_key()?;
        let mut params = CertificateParams::new([name.to_owned()])?;
        params.custom_extensions = vec![CustomExtension::new_acme_identifier(digest)];
        let certificate = params.self_signed(&key)?;
        let key = crypto().key_provider.load_private_key(key.into())?;
        let pair = CertifiedKey::new(vec![certificate.into()], key);

        let mut config = tls::server()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
        config.alpn_protocols = vec![ALPN.to_vec()];
        self.tls_by_name
            .lock()
            .insert(name.to_owned(), Arc::new(config));
        Ok(())
    }

    pub(super) fn add_http(&self, token: &str, key_authorization: &str) {
        self.http_by_token
            .lock()
            .insert(token.to_owned(), key_authorization.to_owned());
    }

    pub(super) fn clear(&self) {
        self.tls_by_name.lock().clear();
        self.http_by_token.lock().clear();
    }
}
