//! One certificate authority: a key, its certificate, and what it signs.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SerialNumber,
};
use rustls::pki_types::CertificateDer;

use crate::serial::{self, Millis};
use crate::{Error, Result, Summary, new_key, pem};
use davkeep_disk::durable;

const LIFETIME: Duration = Duration::from_secs(20 * 365 * 86_400);
/// How far a new certificate is dated back. A machine that keeps local time in its clock is up to 12 hours behind.
pub(crate) const CLOCK_SKEW: Duration = Duration::from_secs(86_400);
/// How the name of each of our CAs starts.
pub(crate) const NAME: &str = "davkeep CA ";

pub(crate) struct Authority {
    pub(crate) certificate: CertificateDer<'static>,
    pub(crate) summary: Summary,
    issuer: Issuer<'static, KeyPair>,
}

/// What a certificate is good for. It is never good for both.
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    Server { hosts: &'a [String] },
    Client { name: &'a str },
}

impl Authority {
    /// Makes a CA in `folder`, which appears with both of its files or not at all.
    pub(crate) fn create(folder: &Path) -> Result<()> {
        let key = new_key()?;
        // A name of its own keeps this CA apart from others in one trust store.
        let mut params = params(
            &format!("{NAME}{}", hex::encode(rand::random::<[u8; 4]>())),
            Vec::new(),
            serial::now(),
            LIFETIME,
        )?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];

        let staged = folder.with_file_name(format!(
            "{}{}",
            durable::UNFINISHED,
            hex::encode(rand::random::<[u8; 4]>())
        ));
        let stage = || {
            durable::create_subfolder(&staged)?;
            durable::write(&staged.join("ca.key"), key.serialize_pem())?;
            durable::write(&staged.join("ca.crt"), params.self_signed(&key)?.pem())?;
            fs::rename(&staged, folder).map_err(Error::file("create", folder))
        };
        stage().inspect_err(|_| drop(fs::remove_dir_all(&staged)))?;
        Ok(durable::sync_name(folder)?)
    }

    pub(crate) fn load(folder: &Path) -> Result<Self> {
        let (certificate, summary) = Self::certificate(folder)?;
        let key_path = folder.join("ca.key");
        let key = read_key(&key_path)?.ok_or_else(|| Error::damaged(&key_path, "it is missing"))?;
        if key.subject_public_key_info() != summary.public_key {
            return Err(Error::damaged(
                &key_path,
                "it is not the key of ca.crt beside it",
            ));
        }
        Ok(Self {
            issuer: Issuer::from_ca_cert_der(&certificate, key)?,
            certificate,
            summary,
        })
    }

    /// The part that needs no key.
    pub(crate) fn certificate(folder: &Path) -> Result<(CertificateDer<'static>, Summary)> {
        let path = folder.join("ca.crt");
        read_certificate(&path)?.ok_or_else(|| Error::damaged(&path, "it is missing"))
    }

    /// `issued` goes into the serial.
    pub(crate) fn sign(
        &self,
        key: &impl PublicKeyData,
        purpose: Purpose,
        issued: Millis,
        lifetime: Duration,
    ) -> Result<CertificateDer<'static>> {
        let (name, hosts, usage) = match purpose {
            Purpose::Server { hosts } => (
                "davkeep server",
                hosts.to_vec(),
                ExtendedKeyUsagePurpose::ServerAuth,
            ),
            Purpose::Client { name } => (name, Vec::new(), ExtendedKeyUsagePurpose::ClientAuth),
        };
        let left = self.summary.not_after.duration_since(SystemTime::now()).map_err(|_| {
            Error::Refused("the CA has expired; replace it with `davkeep ca rotate` and `davkeep ca retire`".into())
        })?;
        let mut params = params(name, hosts, issued, lifetime.min(left))?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![usage];
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(key, &self.issuer)?.into())
    }

    pub(crate) fn issued(&self, certificate: &Summary) -> bool {
        certificate.issuer == self.summary.subject
    }
}

/// Reads a key that we stored. One that does not parse is reported, so that nobody replaces it.
pub(crate) fn read_key(path: &Path) -> Result<Option<KeyPair>> {
    let Some(text) = durable::read(path)? else {
        return Ok(None);
    };
    let der = pem::private_key(&text, None).map_err(|cause| Error::damaged(path, cause))?;
    KeyPair::try_from(&der)
        .map(Some)
        .map_err(|_| Error::damaged(path, pem::PemError::UnusableKey))
}

/// Reads a certificate that we stored.
pub(crate) fn read_certificate(path: &Path) -> Result<Option<(CertificateDer<'static>, Summary)>> {
    let Some(text) = durable::read(path)? else {
        return Ok(None);
    };
    let certificate = pem::certificates(&text)
        .map_err(|cause| Error::damaged(path, cause))?
        .remove(0);
    let summary = Summary::of(&certificate).map_err(|cause| Error::damaged(path, cause))?;
    Ok(Some((certificate, summary)))
}

fn params(
    name: &str,
    hosts: Vec<String>,
    issued: Millis,
    lifetime: Duration,
) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(SerialNumber::from(serial::new(issued)));
    let now = SystemTime::now();
    params.not_before = (now - CLOCK_SKEW).into();
    params.not_after = (now + lifetime).into();
    Ok(params)
}
