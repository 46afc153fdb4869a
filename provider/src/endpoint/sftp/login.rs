//! Gathers the credentials for one host. russh reads a private key, and we explain its failures.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use pkcs8::pkcs5::Error::{NoPbes1CryptSupport, UnsupportedAlgorithm};
use russh::keys::ssh_key::Certificate;
use russh::keys::{Algorithm, Error as KeyError, PrivateKey, PublicKey, decode_secret_key};

use super::settings::Settings;
use crate::endpoint::text_or_file::{Input, normalize};
use crate::framework::{Diagnostic, Result};
use crate::remote::sftp::Login;

pub(super) fn login(settings: &Settings) -> Result<Login> {
    let config = &settings.attributes.login;
    let agent = settings.agent()?;
    let password = config.password.as_deref();
    let given = config.key_pair.private_key.text_or_file().read()?;
    let files = if given.is_some() {
        Vec::new()
    } else {
        settings.identity_files()?
    };

    let mut keys = Vec::new();
    let mut first_error = None;
    for input in given.into_iter().chain(read_existing(&files)?) {
        match parse_private_key(&input, config.key_pair.private_key_passphrase.as_deref()) {
            Ok(key) => keys.push(Arc::new(key)),
            Err(error) if files.is_empty() => return Err(error),
            // As with ssh, another key may do, or the agent may hold this one.
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }

    let has_credential = !keys.is_empty() || agent.is_some() || password.is_some();
    let Some(username) = settings.username().filter(|_| has_credential) else {
        return Err(first_error.unwrap_or_else(|| {
            Diagnostic::error(
                format!("there is no way to log in to {}", settings.host()),
                "Set username, and one of private_key_path, private_key, use_agent and password.",
            )
        }));
    };
    let agent_keys = settings.has_identities_only().then(|| public_keys(&files));
    Ok(Login {
        username,
        keys: with_certificates(settings, keys, &files)?,
        agent,
        agent_keys: agent_keys.transpose()?,
        password: password.map(Into::into),
    })
}

enum Problem {
    NotAKey,
    UnsupportedType,
    NeedsPassphrase,
    WrongPassphrase,
    LegacyEncryption,
    UnsupportedCipher,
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

/// The `certificate` attribute replaces the bare key. One that ssh_config brings is tried beside it.
fn with_certificates(
    settings: &Settings,
    keys: Vec<Arc<PrivateKey>>,
    key_files: &[PathBuf],
) -> Result<Vec<(Arc<PrivateKey>, Option<Certificate>)>> {
    let pair = |input: &Input| {
        let certificate = Certificate::from_openssh(normalize(&input.bytes).trim()).ok()?;
        let key = keys
            .iter()
            .find(|key| key.public_key().key_data() == certificate.public_key())?;
        Some((Arc::clone(key), Some(certificate)))
    };
    if let Some(input) = settings
        .attributes
        .login
        .key_pair
        .certificate
        .text_or_file()
        .read()?
    {
        return pair(&input).map(|pair| vec![pair]).ok_or_else(|| {
            Diagnostic::error(
                format!("cannot use {}", input.name),
                "It must be an OpenSSH certificate, as in a -cert.pub file, for the private key beside it.",
            )
        });
    }
    let mut files = settings.certificate_files()?;
    files.extend(key_files.iter().map(|file| with_suffix(file, "-cert.pub")));
    let mut pairs: Vec<_> = read_existing(&files)?.iter().filter_map(pair).collect();
    pairs.extend(keys.into_iter().map(|key| (key, None)));
    Ok(pairs)
}

/// An identity file may be a public key itself, or have one beside it.
fn public_keys(key_files: &[PathBuf]) -> Result<Vec<PublicKey>> {
    let files: Vec<_> = key_files
        .iter()
        .flat_map(|file| [file.clone(), with_suffix(file, ".pub")])
        .collect();
    let parse = |input: &Input| PublicKey::from_openssh(normalize(&input.bytes).trim()).ok();
    Ok(read_existing(&files)?.iter().filter_map(parse).collect())
}

fn read_existing(files: &[PathBuf]) -> Result<Vec<Input>> {
    let existing = files.iter().filter(|file| file.exists());
    existing
        .map(|file| Input::from_file(file, file.display().to_string()))
        .collect()
}

fn with_suffix(file: &Path, suffix: &str) -> PathBuf {
    format!("{}{suffix}", file.display()).into()
}

fn parse_private_key(input: &Input, passphrase: Option<&str>) -> Result<PrivateKey> {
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
