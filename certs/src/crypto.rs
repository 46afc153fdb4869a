//! The choice of crypto provider and of key type.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// The crypto provider that all of davkeep uses.
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// A new key on P-256. rcgen's own default is P-384, which makes a handshake several times slower.
pub fn new_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}
