//! Reading certificate signing requests.

use rcgen::SubjectPublicKeyInfo;
use x509_parser::prelude::{FromDer, X509CertificationRequest};

use crate::crypto::crypto;
use crate::error::{Error, Result};
use crate::pem;

const MIN_RSA_BITS: usize = 2048;

/// The public key of the PEM signing request in `text`, after its signature has been checked.
pub(super) fn public_key(text: &[u8]) -> Result<SubjectPublicKeyInfo> {
    let blocks = pem::blocks(text).map_err(|cause| refused(&cause.to_string()))?;
    let block = blocks
        .iter()
        .find(|block| block.tag().ends_with("CERTIFICATE REQUEST"))
        .ok_or_else(|| refused("it has no \"BEGIN CERTIFICATE REQUEST\" block"))?;
    let (_, request) = X509CertificationRequest::from_der(block.contents())
        .map_err(|_| refused("it is damaged"))?;
    let key = SubjectPublicKeyInfo::from_der(request.certification_request_info.subject_pki.raw)
        .map_err(|_| refused("its key is not RSA, Ed25519, or ECDSA on P-256, P-384 or P-521"))?;
    // A key that TLS cannot use would get a useless certificate.
    if !has_tls_signature(&request) && !has_large_rsa_signature(&request) {
        return Err(refused(
            "its signature is wrong or not made with SHA-2, or its RSA key has fewer than 2048 \
             bits",
        ));
    }
    Ok(key)
}

/// Whether one of the algorithms that TLS accepts verifies the request's signature.
fn has_tls_signature(request: &X509CertificationRequest) -> bool {
    let content = &request.certification_request_info;
    let key = &content.subject_pki.subject_public_key.data;
    let signature = &request.signature_value.data;
    let algorithms = crypto().signature_verification_algorithms.all;
    algorithms.iter().any(|algorithm| {
        algorithm
            .verify_signature(key, content.raw, signature)
            .is_ok()
    })
}

/// Whether the signature is right, and made with an RSA key that is large enough for TLS.
fn has_large_rsa_signature(request: &X509CertificationRequest) -> bool {
    let key = request.certification_request_info.subject_pki.parsed();
    request.verify_signature().is_ok() && key.is_ok_and(|key| key.key_size() >= MIN_RSA_BITS)
}

fn refused(reason: &str) -> Error {
    Error::Refused(format!("cannot use the signing request: {reason}"))
}
