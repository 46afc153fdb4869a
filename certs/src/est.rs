//! The bodies of EST (RFC 7030). Each is DER in base64.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cms::cert::CertificateChoices;
use cms::content_info::ContentInfo;
use cms::signed_data::SignedData;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use rustls::pki_types::CertificateDer;
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

use crate::error::{Error, Result};

const LINE_LENGTH: usize = 64;

/// How the base64 of a body is laid out.
#[derive(Clone, Copy)]
pub enum Lines {
    /// `openssl base64 -d` cannot read a long line.
    Short,
    /// strongSwan takes a line break for data.
    One,
}

/// A signing request. A davkeep server reads only its key.
pub fn encode_request(name: &str, key: &KeyPair) -> Result<String> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(encode_base64(params.serialize_request(key)?.der()))
}

/// A PKCS#7 message that holds only certificates. It does not keep their order.
pub fn encode_certificates(certificates: &[CertificateDer], lines: Lines) -> Result<String> {
    let mut parsed = Vec::new();
    for certificate in certificates {
        parsed.push(Certificate::from_der(certificate).map_err(Error::signing)?);
    }
    let message = ContentInfo::try_from(parsed).map_err(Error::signing)?;
    let der = message.to_der().map_err(Error::signing)?;
    Ok(match lines {
        Lines::Short => encode_base64(&der),
        Lines::One => STANDARD.encode(der),
    })
}

/// The reverse of [`encode_certificates`]. `None` for anything else, and for an empty message.
pub fn decode_certificates(body: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    let message = ContentInfo::from_der(&decode_base64(body)?).ok()?;
    let signed: SignedData = message.content.decode_as().ok()?;
    let mut certificates = Vec::new();
    for choice in signed.certificates?.0.iter() {
        if let CertificateChoices::Certificate(certificate) = choice {
            certificates.push(certificate.to_der().ok()?.into());
        }
    }
    (!certificates.is_empty()).then_some(certificates)
}

pub(crate) fn decode_base64(body: &[u8]) -> Option<Vec<u8>> {
    let text = davkeep_disk::text::decode(body)?;
    let unbroken: String = text.split_ascii_whitespace().collect();
    STANDARD.decode(unbroken).ok()
}

fn encode_base64(der: &[u8]) -> String {
    let lines = der.chunks(LINE_LENGTH / 4 * 3);
    lines.map(|line| STANDARD.encode(line) + "\n").collect()
}
