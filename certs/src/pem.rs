//! Certificates and private keys from PEM, as people store it.
//!
//! Text around the blocks, a byte-order mark, UTF-16, CRLF and indentation are all accepted.

use std::fs;
use std::path::Path;

use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::crypto::crypto;
use crate::error::Error;
pub use crate::error::PemError;
use crate::summary::Summary;

/// Every certificate in `text`, in order. There is at least one.
pub fn certificates(text: &[u8]) -> Result<Vec<CertificateDer<'static>>, PemError> {
    let mut certificates = Vec::new();
    for block in blocks(text)? {
        if block.tag() == "CERTIFICATE" {
            let certificate = CertificateDer::from(block.into_contents());
            // A damaged certificate is reported now, while the caller can still name its file.
            Summary::of(&certificate)?;
            certificates.push(certificate);
        }
    }
    if certificates.is_empty() {
        return Err(PemError::NoCertificate);
    }
    Ok(certificates)
}

/// The one private key in `text`: PKCS#1, SEC1, PKCS#8 or encrypted PKCS#8.
pub fn private_key(
    text: &[u8],
    passphrase: Option<&str>,
) -> Result<PrivateKeyDer<'static>, PemError> {
    let mut keys = blocks(text)?
        .into_iter()
        .filter(|block| block.tag().ends_with("PRIVATE KEY"));
    let block = keys.next().ok_or(PemError::NoKey)?;
    if keys.next().is_some() {
        return Err(PemError::SeveralKeys);
    }
    let der = decrypted_contents(block, passphrase)?;
    PrivateKeyDer::try_from(der).map_err(|_| PemError::UnusableKey)
}

/// The DER of a key's block. rustls reads no encrypted key, so such a key is decrypted here.
fn decrypted_contents(block: pem::Pem, passphrase: Option<&str>) -> Result<Vec<u8>, PemError> {
    // This header marks OpenSSL's traditional encryption.
    if block.headers().get("DEK-Info").is_some() {
        return Err(PemError::ObsoleteEncryption);
    }
    if block.tag() != "ENCRYPTED PRIVATE KEY" {
        return Ok(block.into_contents());
    }
    let encrypted = EncryptedPrivateKeyInfoRef::try_from(block.contents())
        .map_err(|_| PemError::ObsoleteEncryption)?;
    let passphrase = passphrase.ok_or(PemError::NeedsPassphrase)?;
    let decrypted = encrypted
        .decrypt(passphrase)
        .map_err(|_| PemError::WrongPassphrase)?;
    Ok(decrypted.as_bytes().to_vec())
}

/// Joins a chain and its key. The key's own certificate may be anywhere in the chain.
pub fn certified_key(
    mut chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<CertifiedKey, PemError> {
    let key = crypto()
        .key_provider
        .load_private_key(key)
        .map_err(|_| PemError::UnusableKey)?;
    let public_key = key.public_key().ok_or(PemError::UnusableKey)?;
    let is_leaf = |certificate: &CertificateDer| {
        Summary::of(certificate).is_ok_and(|summary| summary.public_key == *public_key)
    };
    let Some(position) = chain.iter().position(is_leaf) else {
        return Err(PemError::KeyMismatch);
    };
    // TLS wants the leaf certificate first.
    let leaf = chain.remove(position);
    chain.insert(0, leaf);
    Ok(CertifiedKey::new(chain, key))
}

/// Like [`certificates`], but reads a file.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    parse_file(path, certificates)
}

/// Like [`certified_key`], but reads two files. They may be the same file.
pub fn read_certified_key(chain: &Path, key: &Path) -> Result<CertifiedKey, Error> {
    let chain = read_certificates(chain)?;
    parse_file(key, |text| certified_key(chain, private_key(text, None)?))
}

/// A certificate as PEM.
pub fn encode(certificate: &CertificateDer) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new("CERTIFICATE", certificate.to_vec()), config)
}

fn parse_file<T>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<T, PemError>,
) -> Result<T, Error> {
    let text = fs::read(path).map_err(Error::file("read", path))?;
    parse(&text).map_err(|cause| Error::Pem {
        path: path.to_owned(),
        cause,
    })
}

/// Every PEM block in `text`, in order.
pub(crate) fn blocks(text: &[u8]) -> Result<Vec<pem::Pem>, PemError> {
    let text = normalize(text);
    let blocks = pem::parse_many(&text).map_err(|_| PemError::Malformed)?;
    // The parser skips a block that has no end. That would silently lose a CA or part of a chain.
    if blocks.len() != text.matches("-----BEGIN ").count() {
        return Err(PemError::Malformed);
    }
    Ok(blocks)
}

/// Decodes `text`, and removes its indentation and its blank lines.
fn normalize(text: &[u8]) -> String {
    let mut normalized = String::new();
    for line in davkeep_disk::text::decode_lossy(text).lines() {
        let line = line.trim();
        if line.is_empty() {
            continue;
        }
        normalized.push_str(line);
        normalized.push('\n');
        // The parser needs a blank line after a block's headers, and this header is the last.
        if line.starts_with("DEK-Info:") {
            normalized.push('\n');
        }
    }
    normalized
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair() -> (String, String) {
        let made = rcgen::generate_simple_self_signed(["a.test".to_owned()]).unwrap();
        (made.cert.pem(), made.signing_key.serialize_pem())
    }

    fn join(chain: &str, key: &str) -> Result<CertifiedKey, PemError> {
        certified_key(
            certificates(chain.as_bytes())?,
            private_key(key.as_bytes(), None)?,
        )
    }

    #[test]
    fn untidy_pem_reads_like_clean_pem() {
        let (certificate, key) = pair();
        let both = format!("{certificate}{key}");
        for text in [
            format!("\u{feff}{}", both.replace('\n', "\r\n")),
            format!("Bag Attributes\n  friendlyName: café\n{both}the end"),
            both.replace('\n', "  \n\n    "),
            both.trim_end().to_owned(),
        ] {
            assert_eq!(encode(&join(&text, &text).unwrap().cert[0]), certificate);
        }
    }

    #[test]
    fn utf16_reads_like_utf8() {
        let (certificate, _) = pair();
        let text: Vec<u8> = format!("\u{feff}{certificate}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        assert_eq!(encode(&certificates(&text).unwrap()[0]), certificate);
    }

    #[test]
    fn the_keys_own_certificate_goes_first() {
        let (other, _) = pair();
        let (own, key) = pair();
        let chain = join(&format!("{other}{own}"), &key).unwrap().cert;
        assert_eq!(chain.iter().map(encode).collect::<Vec<_>>(), [own, other]);
    }

    #[test]
    fn each_kind_of_key_works_as_pkcs8_and_in_its_traditional_form() {
        let kinds = [
            (&rcgen::PKCS_RSA_SHA256, Some("RSA PRIVATE KEY")),
            (&rcgen::PKCS_ECDSA_P384_SHA384, Some("EC PRIVATE KEY")),
            (&rcgen::PKCS_ED25519, None),
        ];
        for (algorithm, traditional_tag) in kinds {
            let key = rcgen::KeyPair::generate_for(algorithm).unwrap();
            let params = rcgen::CertificateParams::default();
            let certificate = params.self_signed(&key).unwrap().pem();
            join(&certificate, &key.serialize_pem()).unwrap();

            if let Some(tag) = traditional_tag {
                // PKCS#8 is a wrapper around the traditional form.
                let wrapper = pkcs8::PrivateKeyInfoRef::try_from(key.serialized_der()).unwrap();
                let block = pem::Pem::new(tag, wrapper.private_key.as_bytes());
                join(&certificate, &pem::encode(&block)).unwrap();
            }
        }
    }

    #[test]
    fn an_openssh_key_is_unusable() {
        let block = pem::Pem::new("OPENSSH PRIVATE KEY", *b"openssh-key-v1\0");
        let key = private_key(pem::encode(&block).as_bytes(), None);
        assert_eq!(key.unwrap_err(), PemError::UnusableKey);
    }

    #[test]
    fn each_fault_has_its_name() {
        let (certificate, key) = pair();
        let (other, other_key) = pair();
        let fault = |chain: &str, key: &str| join(chain, key).unwrap_err();
        assert_eq!(fault(&certificate, &other_key), PemError::KeyMismatch);
        assert_eq!(fault(&key, &key), PemError::NoCertificate);
        assert_eq!(fault(&certificate, &certificate), PemError::NoKey);
        assert_eq!(
            fault(&certificate, &format!("{key}{other_key}")),
            PemError::SeveralKeys
        );
        assert_eq!(
            fault(&format!("{certificate}{}", &other[..100]), &key),
            PemError::Malformed
        );
    }
}
