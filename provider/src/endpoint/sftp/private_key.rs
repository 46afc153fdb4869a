//! Reads an SSH private key. russh recognizes the format, and we explain its failures.

use pkcs8::pkcs5::Error::{NoPbes1CryptSupport, UnsupportedAlgorithm};
use russh::keys::{Algorithm, Error as KeyError, PrivateKey, decode_secret_key};

use crate::endpoint::text_or_file::{Input, normalize};
use crate::framework::{Diagnostic, Result};

enum Problem {
    NotAKey,
    UnsupportedType,
    NeedsPassphrase,
    WrongPassphrase,
    LegacyEncryption,
    UnsupportedCipher,
}

pub(super) fn parse_private_key(input: &Input, passphrase: Option<&str>) -> Result<PrivateKey> {
    let text = normalize(&input.bytes);
    let key = decode(&text, passphrase).map_err(|problem| problem.explain(&input.name))?;
    match key.algorithm() {
        Algorithm::Rsa { .. } | Algorithm::Ecdsa { .. } | Algorithm::Ed25519 => Ok(key),
        _ => Err(Problem::UnsupportedType.explain(&input.name)),
    }
}

fn decode(text: &str, passphrase: Option<&str>) -> Result<PrivateKey, Problem> {
    // russh fails on a plain PEM key if it is given a passphrase, so it gets none at first.
    let error = match decode_secret_key(text, None) {
        Ok(key) => return Ok(key),
        Err(error) => error,
    };
    if has_unsupported_legacy_encryption(text) {
        return Err(Problem::LegacyEncryption);
    }
    if !is_encrypted(text, &error) {
        return Err(Problem::NotAKey);
    }
    if passphrase.is_none() {
        return Err(Problem::NeedsPassphrase);
    }
    match decode_secret_key(text, passphrase) {
        Ok(key) => Ok(key),
        Err(error) if has_unsupported_cipher(text, &error) => Err(Problem::UnsupportedCipher),
        Err(_) => Err(Problem::WrongPassphrase),
    }
}

/// `error` is russh's answer without a passphrase.
fn is_encrypted(text: &str, error: &KeyError) -> bool {
    // russh does not give this error for PKCS#8 or for PuTTY's format, so we look at their headers.
    matches!(error, KeyError::KeyIsEncrypted)
        || text.contains("ENCRYPTED")
        || text.contains("Encryption: aes")
}

/// russh has no error for this. It ignores a `DEK-Info` header that it does not know.
fn has_unsupported_legacy_encryption(text: &str) -> bool {
    let is_supported =
        text.contains("BEGIN RSA PRIVATE KEY") && text.contains("DEK-Info: AES-128-CBC,");
    text.contains("DEK-Info:") && !is_supported
}

fn has_unsupported_cipher(text: &str, error: &KeyError) -> bool {
    match error {
        KeyError::Pkcs8(pkcs8::Error::EncryptedPrivateKey(
            UnsupportedAlgorithm { .. } | NoPbes1CryptSupport,
        )) => true,
        // The part that names the cipher is parsed before the passphrase is used.
        KeyError::Der(_) => text.contains("BEGIN ENCRYPTED PRIVATE KEY"),
        _ => PrivateKey::from_openssh(text).is_ok_and(|key| key.cipher().as_str() == "3des-cbc"),
    }
}

impl Problem {
    fn explain(self, name: &str) -> Diagnostic {
        const CONVERT: &str =
            "Convert a copy of it to OpenSSH's format with `ssh-keygen -p -f FILE`.";
        let (cause, advice) = match self {
            Self::NotAKey => (
                "it is not a private key",
                "It must be RSA, ECDSA or Ed25519, in OpenSSH's, PuTTY's or a PEM format.",
            ),
            Self::UnsupportedType => (
                "its type is not supported",
                "It must be RSA, ECDSA or Ed25519. A security key needs use_agent.",
            ),
            Self::NeedsPassphrase => ("it is encrypted", "Set private_key_passphrase."),
            Self::WrongPassphrase => (
                "it does not decrypt to a private key",
                "Check private_key_passphrase.",
            ),
            Self::LegacyEncryption => (
                "it has legacy PEM encryption, which is supported only for RSA with AES-128",
                CONVERT,
            ),
            Self::UnsupportedCipher => ("its cipher is not supported", CONVERT),
        };
        Diagnostic::error(format!("cannot use {name}: {cause}"), advice)
    }
}
