//! Certificates and private keys from PEM, as people store it.
//!
//! Text around the blocks, a byte-order mark, UTF-16, CRLF and indentation are all accepted.

use std::fs;
use std::path::Path;

use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{
    CertificateDer, PrivateKeyDer, PrivatePkcs1KeyDer, PrivatePkcs8KeyDer, PrivateSec1KeyDer,
};
use rustls::sign::CertifiedKey;

use crate::{Error, Summary, tls};

/// What is wrong with a piece of PEM. No variant quotes the input, which may be a key.
#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum PemError {
    #[error("a PEM block is cut short or damaged")]
    Malformed,
    #[error("it holds no PEM certificate (no \"BEGIN CERTIFICATE\" block)")]
    NoCertificate,
    #[error("it holds no PEM private key (no \"BEGIN PRIVATE KEY\" block)")]
    NoKey,
    #[error("it holds several private keys; keep only the one to use")]
    SeveralKeys,
    #[error("the key is encrypted, and no passphrase was given")]
    NeedsPassphrase,
    #[error("the passphrase does not decrypt the key")]
    WrongPassphrase,
    #[error(
        "the key's encryption is obsolete; convert it with `openssl pkcs8 -topk8 -v2 aes-256-cbc`"
    )]
    ObsoleteEncryption,
    #[error("the key is not a usable RSA (2048 bits or more), ECDSA or Ed25519 key")]
    UnusableKey,
    #[error("the private key does not match the certificate; use the key that it was issued for")]
    KeyMismatch,
}

/// Every certificate in `text`, in order. There is at least one.
pub fn certificates(text: &[u8]) -> Result<Vec<CertificateDer<'static>>, PemError> {
    let found: Vec<CertificateDer> = blocks(text)?
        .into_iter()
        .filter(|block| block.tag() == "CERTIFICATE")
        .map(|block| block.into_contents().into())
        .collect();
    for certificate in &found {
        Summary::of(certificate)?;
    }
    if found.is_empty() {
        Err(PemError::NoCertificate)
    } else {
        Ok(found)
    }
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
    if block.headers().get("DEK-Info").is_some() {
        return Err(PemError::ObsoleteEncryption);
    }
    let der = block.contents().to_vec();
    match block.tag() {
        "PRIVATE KEY" => Ok(PrivatePkcs8KeyDer::from(der).into()),
        "RSA PRIVATE KEY" => Ok(PrivatePkcs1KeyDer::from(der).into()),
        "EC PRIVATE KEY" => Ok(PrivateSec1KeyDer::from(der).into()),
        "ENCRYPTED PRIVATE KEY" => {
            let plain = EncryptedPrivateKeyInfoRef::try_from(der.as_slice())
                .map_err(|_| PemError::ObsoleteEncryption)?
                .decrypt(passphrase.ok_or(PemError::NeedsPassphrase)?)
                .map_err(|_| PemError::WrongPassphrase)?;
            Ok(PrivatePkcs8KeyDer::from(plain.as_bytes().to_vec()).into())
        }
        _ => Err(PemError::UnusableKey),
    }
}

/// Joins a chain and its key. The key's own certificate may stand anywhere in the chain.
pub fn certified_key(
    mut chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<CertifiedKey, PemError> {
    let key = tls::crypto()
        .key_provider
        .load_private_key(key)
        .map_err(|_| PemError::UnusableKey)?;
    let public = key.public_key().ok_or(PemError::UnusableKey)?;
    let own = chain
        .iter()
        .position(|certificate| Summary::of(certificate).is_ok_and(|it| it.public_key == *public))
        .ok_or(PemError::KeyMismatch)?;
    chain[..=own].rotate_right(1);
    Ok(CertifiedKey::new(chain, key))
}

/// [`certificates`] of a file.
pub fn read_certificates(path: &Path) -> crate::Result<Vec<CertificateDer<'static>>> {
    read_with(path, certificates)
}

/// [`certified_key`] of two files, which may be the same one.
pub fn read_certified_key(chain: &Path, key: &Path) -> crate::Result<CertifiedKey> {
    let chain = read_certificates(chain)?;
    read_with(key, |text| certified_key(chain, private_key(text, None)?))
}

/// A certificate as PEM.
pub fn encode(certificate: &CertificateDer) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new("CERTIFICATE", certificate.to_vec()), config)
}

fn read_with<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T, PemError>) -> crate::Result<T> {
    let text = fs::read(path).map_err(Error::file("read", path))?;
    parse(&text).map_err(|cause| Error::Pem {
        path: path.to_owned(),
        cause,
    })
}

pub(crate) fn blocks(text: &[u8]) -> Result<Vec<pem::Pem>, PemError> {
    // The parser takes a blank line for the end of a block's headers, so only headers keep theirs.
    let text = davkeep_disk::text::decode_lossy(text);
    let mut tidy = String::new();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        tidy.extend([
            line,
            if line.starts_with("DEK-Info:") {
                "\n\n"
            } else {
                "\n"
            },
        ]);
    }
    let blocks = pem::parse_many(&tidy).map_err(|_| PemError::Malformed)?;
    // A block with no end would be passed over, and with it a CA or part of a chain.
    if blocks.len() == tidy.matches("-----BEGIN ").count() {
        Ok(blocks)
    } else {
        Err(PemError::Malformed)
    }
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
        let ((other, _), (own, key)) = (pair(), pair());
        let chain = join(&format!("{other}{own}"), &key).unwrap().cert;
        assert_eq!(chain.iter().map(encode).collect::<Vec<_>>(), [own, other]);
    }

    #[test]
    fn each_fault_has_its_name() {
        let ((certificate, key), (other, other_key)) = (pair(), pair());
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
