//! What a client certificate is requested for: a name, and the key of a signing request.

use rcgen::{PublicKeyData, SubjectPublicKeyInfo};
use x509_parser::prelude::{FromDer, X509CertificationRequest};

use crate::crypto::crypto;
use crate::error::{Error, Result};
use crate::summary::Summary;
use crate::{est, pem};

const MIN_RSA_BITS: usize = 2048;

/// The name of the client certificate that may do everything.
pub const ADMIN: &str = "admin";

/// The longest common name that X.509 allows.
const MAX_LENGTH: usize = 64;

/// The public key of a signing request whose signature has been checked.
pub struct RequestedKey(pub(super) SubjectPublicKeyInfo);

impl RequestedKey {
    pub fn from_pem(text: &[u8]) -> Result<Self> {
        let blocks = pem::blocks(text).map_err(|cause| refused(&cause.to_string()))?;
        let block = blocks
            .iter()
            .find(|block| block.tag().ends_with("CERTIFICATE REQUEST"))
            .ok_or_else(|| refused("it has no \"BEGIN CERTIFICATE REQUEST\" block"))?;
        public_key(block.contents()).map(Self)
    }

    /// Reads the body of an EST request, which is DER in base64. PEM is accepted too.
    pub fn from_est(body: &[u8]) -> Result<Self> {
        match est::decode_base64(body) {
            Some(der) => public_key(&der).map(Self),
            None => Self::from_pem(body),
        }
    }

    pub fn is_key_of(&self, certificate: &Summary) -> bool {
        self.0.subject_public_key_info() == certificate.public_key
    }
}

fn public_key(der: &[u8]) -> Result<SubjectPublicKeyInfo> {
    let (_, request) =
        X509CertificationRequest::from_der(der).map_err(|_| refused("it is damaged"))?;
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

/// Whether `name` matches `[a-z0-9][a-z0-9._@-]*`, which makes it safe in a path.
pub fn is_valid_name(name: &str) -> bool {
    let is_letter_or_digit = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_allowed = |c: char| is_letter_or_digit(c) || "._@-".contains(c);
    name.starts_with(is_letter_or_digit) && name.chars().all(is_allowed)
}

/// Like [`is_valid_name`], with a limit on the length and an error that explains the rule.
pub fn check_name(name: &str) -> Result<()> {
    if is_valid_name(name) && name.len() <= MAX_LENGTH {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "{name:?} is not a valid name: use up to {MAX_LENGTH} lower-case letters, digits and \
         . _ @ -, starting with a letter or a digit"
    )))
}
