//! One certificate authority: a key, its certificate, and what it signs.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use davkeep_disk::durable;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SanType, SerialNumber,
};
use rustls::pki_types::CertificateDer;

use crate::crypto::new_key;
use crate::error::{Error, PemError, Result};
use crate::pem;
use crate::serial::{self, Millis};
use crate::summary::{CA_NAME_PREFIX, CLOCK_SKEW, EnrolmentTag, Summary};

const CA_LIFETIME: Duration = Duration::from_secs(20 * 365 * 86_400);

pub(crate) struct Authority {
    pub(crate) certificate: CertificateDer<'static>,
    pub(crate) summary: Summary,
    issuer: Issuer<'static, KeyPair>,
}

/// What a certificate is for. No certificate serves both a server and a client.
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    Server {
        hosts: &'a [String],
    },
    Client {
        name: &'a str,
    },
    Host {
        name: &'a str,
        tag: &'a EnrolmentTag,
    },
}

impl Authority {
    /// Makes a CA in `folder`. The folder appears with both of its files, or not at all.
    pub(crate) fn create(folder: &Path) -> Result<()> {
        let key = new_key()?;
        // A unique name keeps this CA apart from other davkeep CAs in the same trust store.
        let name = format!("{CA_NAME_PREFIX}{}", random_suffix());
        let mut params = base_params(&name, Vec::new(), serial::now(), CA_LIFETIME)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let certificate = params.self_signed(&key)?;

        let staged = folder.with_file_name(format!("{}{}", durable::UNFINISHED, random_suffix()));
        let write_and_rename = || {
            durable::create_subfolder(&staged)?;
            durable::write(&staged.join("ca.key"), key.serialize_pem())?;
            durable::write(&staged.join("ca.crt"), certificate.pem())?;
            fs::rename(&staged, folder).map_err(Error::file("create", folder))
        };
        if let Err(error) = write_and_rename() {
            let _ = fs::remove_dir_all(&staged);
            return Err(error);
        }
        Ok(durable::sync_name(folder)?)
    }

    pub(crate) fn load(folder: &Path) -> Result<Self> {
        let (certificate, summary) = Self::load_certificate(folder)?;
        let key_path = folder.join("ca.key");
        let Some(key) = read_key(&key_path)? else {
            return Err(Error::damaged(&key_path, "it is missing"));
        };
        if key.subject_public_key_info() != summary.public_key {
            let reason = "it is not the key of ca.crt beside it";
            return Err(Error::damaged(&key_path, reason));
        }
        Ok(Self {
            issuer: Issuer::from_ca_cert_der(&certificate, key)?,
            certificate,
            summary,
        })
    }

    /// Reads only the CA's certificate, which needs no access to its key.
    pub(crate) fn load_certificate(folder: &Path) -> Result<(CertificateDer<'static>, Summary)> {
        let path = folder.join("ca.crt");
        read_certificate(&path)?.ok_or_else(|| Error::damaged(&path, "it is missing"))
    }

    /// Signs a certificate for `key`. The time `issued_at` becomes part of its serial.
    pub(crate) fn sign(
        &self,
        key: &impl PublicKeyData,
        purpose: Purpose,
        issued_at: Millis,
        lifetime: Duration,
    ) -> Result<CertificateDer<'static>> {
        let Ok(ca_life_left) = self.summary.not_after.duration_since(SystemTime::now()) else {
            return Err(Error::Refused(
                "the CA has expired; replace it with `davkeep ca rotate` and `davkeep ca retire`"
                    .into(),
            ));
        };
        let lifetime = lifetime.min(ca_life_left);
        let mut params = match purpose {
            Purpose::Server { hosts } => {
                base_params("davkeep server", hosts.to_vec(), issued_at, lifetime)?
            }
            Purpose::Client { name } | Purpose::Host { name, .. } => {
                base_params(name, Vec::new(), issued_at, lifetime)?
            }
        };
        if let Purpose::Host { tag, .. } = purpose {
            let uri = tag.to_uri().try_into()?;
            params.subject_alt_names.push(SanType::URI(uri));
        }
        let usage = match purpose {
            Purpose::Server { .. } => ExtendedKeyUsagePurpose::ServerAuth,
            Purpose::Client { .. } | Purpose::Host { .. } => ExtendedKeyUsagePurpose::ClientAuth,
        };
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![usage];
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(key, &self.issuer)?.into())
    }

    pub(crate) fn issuer(&self) -> &Issuer<'static, KeyPair> {
        &self.issuer
    }

    pub(crate) fn is_issuer_of(&self, certificate: &Summary) -> bool {
        certificate.issuer == self.summary.subject
    }
}

pub(crate) fn oldest(authorities: &[(u32, Authority)]) -> &Authority {
    let (_, authority) = &authorities[0];
    authority
}

pub(crate) fn newest(authorities: &[(u32, Authority)]) -> &Authority {
    let (_, authority) = &authorities[authorities.len() - 1];
    authority
}

/// The certificates of all `authorities`, as PEM.
pub(crate) fn bundle(authorities: &[(u32, Authority)]) -> String {
    authorities
        .iter()
        .map(|(_, authority)| pem::encode(&authority.certificate))
        .collect()
}

/// Reads a key that we stored. A key that does not parse is an error, so that nobody replaces it.
pub(crate) fn read_key(path: &Path) -> Result<Option<KeyPair>> {
    let Some(text) = durable::read(path)? else {
        return Ok(None);
    };
    let der = pem::private_key(&text, None).map_err(|cause| Error::damaged(path, cause))?;
    let key = KeyPair::try_from(&der).map_err(|_| Error::damaged(path, PemError::UnusableKey))?;
    Ok(Some(key))
}

/// Reads a certificate that we stored.
pub(crate) fn read_certificate(path: &Path) -> Result<Option<(CertificateDer<'static>, Summary)>> {
    let Some(text) = durable::read(path)? else {
        return Ok(None);
    };
    let mut chain = pem::certificates(&text).map_err(|cause| Error::damaged(path, cause))?;
    let certificate = chain.remove(0);
    let summary = Summary::of(&certificate).map_err(|cause| Error::damaged(path, cause))?;
    Ok(Some((certificate, summary)))
}

/// The parameters that CA, server and client certificates have in common.
pub(crate) fn base_params(
    name: &str,
    hosts: Vec<String>,
    issued_at: Millis,
    lifetime: Duration,
) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(SerialNumber::from(serial::new(issued_at)));
    let now = SystemTime::now();
    params.not_before = (now - CLOCK_SKEW).into();
    params.not_after = (now + lifetime).into();
    Ok(params)
}

fn random_suffix() -> String {
    hex::encode(rand::random::<[u8; 4]>())
}
