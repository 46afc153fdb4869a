//! Which CA a client belongs to.

use std::sync::Arc;

use davkeep_certs::Summary;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, RootCertStore};

use crate::error::{Error, Result};

/// A certificate, and what it says.
#[derive(Clone)]
pub(super) struct Parsed<'a> {
    der: &'a CertificateDer<'static>,
    pub(super) summary: Summary,
}

/// The CAs that rules know by one name. Each realm has its own, so none can pass for another.
#[derive(Clone, Debug)]
pub(crate) struct Realm {
    pub(super) name: String,
    pub(super) verifier: Arc<dyn ClientCertVerifier>,
    /// For those of the CAs that have no child here. Only they bring in CAs that are not listed.
    last_of_chains: Option<Arc<dyn ClientCertVerifier>>,
    pub(super) authorities: Vec<Summary>,
}

/// One file of `[client_cas]`.
struct CaFile<'a> {
    name: &'a str,
    certificates: Vec<Parsed<'a>>,
}

impl Realm {
    pub(super) fn new(name: &str, authorities: Vec<Parsed>) -> Result<Self> {
        let mut last = authorities.clone();
        last.retain(|ca| !has_child(&ca.summary, &authorities));
        Ok(Self {
            name: name.to_owned(),
            verifier: verifier_of(name, &authorities)?,
            last_of_chains: (!last.is_empty())
                .then(|| verifier_of(name, &last))
                .transpose()?,
            authorities: authorities.into_iter().map(|ca| ca.summary).collect(),
        })
    }

    /// The realms of `[client_cas]`, from each name and the certificates in its file.
    pub(crate) fn outside(files: &[(&String, Vec<CertificateDer<'static>>)]) -> Result<Vec<Self>> {
        let mut parsed = Vec::new();
        for (name, certificates) in files {
            let certificates = parse(certificates).map_err(|error| unusable(name, error))?;
            parsed.push(CaFile { name, certificates });
        }
        parsed
            .iter()
            .map(|file| Self::new(file.name, file.own_authorities(&parsed)?))
            .collect()
    }

    /// The realm of the nearest CA above the client's certificate, which is the first of `chain`.
    pub(super) fn find<'a>(
        realms: &'a [Self],
        chain: &[Parsed],
    ) -> std::result::Result<&'a Self, rustls::Error> {
        let (leaf, intermediates) = chain
            .split_first()
            .ok_or(rustls::Error::NoCertificatesPresented)?;
        let mut refusal = CertificateError::UnknownIssuer.into();
        for realm in realms {
            // No path may lead through another realm's CA.
            let is_foreign = |ca: &Summary| {
                realms
                    .iter()
                    .any(|other| other.name != realm.name && other.has(ca))
            };
            let usable: Vec<CertificateDer> = intermediates
                .iter()
                .filter(|ca| !is_foreign(&ca.summary))
                .map(|ca| ca.der.clone())
                .collect();
            match realm.verify(leaf.der, &usable) {
                Ok(_) => return Ok(realm),
                Err(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {}
                Err(other) => refusal = other,
            }
        }
        Err(refusal)
    }

    fn verify(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
    ) -> std::result::Result<ClientCertVerified, rustls::Error> {
        let now = UnixTime::now();
        let direct = self.verifier.verify_client_cert(leaf, &[], now);
        match (direct, &self.last_of_chains) {
            (Err(_), Some(last)) if !intermediates.is_empty() => {
                last.verify_client_cert(leaf, intermediates, now)
            }
            (direct, _) => direct,
        }
    }

    /// Whether both admit the same clients under the same name.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        let serials = |realm: &Self| -> Vec<(Vec<u8>, String)> {
            let authorities = realm.authorities.iter();
            authorities
                .map(|ca| (ca.public_key.clone(), ca.serial.clone()))
                .collect()
        };
        self.name == other.name && serials(self) == serials(other)
    }

    fn has(&self, ca: &Summary) -> bool {
        self.authorities.iter().any(|own| own.has_key_of(ca))
    }
}

impl<'a> CaFile<'a> {
    /// A file may hold a CA's whole chain, so two files can share a root. A CA that is in several
    /// files belongs only to the one in which it is the last of its chain.
    fn own_authorities(&self, all: &[Self]) -> Result<Vec<Parsed<'a>>> {
        let name = self.name;
        let mut own = Vec::new();
        for certificate in &self.certificates {
            let ca = &certificate.summary;
            let label = ca.name.as_deref().unwrap_or(&ca.serial);
            let others: Vec<&Self> = all
                .iter()
                .filter(|other| other.name != name && other.holds(ca))
                .collect();
            if !others.is_empty() && !self.ends_with(ca) {
                continue;
            }
            if let Some(other) = others.iter().find(|other| other.ends_with(ca)) {
                return Err(Error::Invalid(format!(
                    "[client_cas] {name} and {} both name the CA {label:?}, so it is ambiguous \
                     whose its clients are; keep it in one of the two files",
                    other.name
                )));
            }
            own.push(certificate.clone());
        }
        Ok(own)
    }

    fn holds(&self, ca: &Summary) -> bool {
        self.summaries().any(|held| held.has_key_of(ca))
    }

    /// Whether `ca` has issued no other CA in this file.
    fn ends_with(&self, ca: &Summary) -> bool {
        !has_child(ca, &self.certificates)
    }

    fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.certificates.iter().map(|parsed| &parsed.summary)
    }
}

/// A CA's successor has its name and another key, and is no child.
fn has_child(ca: &Summary, listed: &[Parsed]) -> bool {
    let mut others = listed.iter().map(|parsed| &parsed.summary);
    others.any(|other| other.issuer == ca.subject && other.subject != ca.subject)
}

fn verifier_of(name: &str, authorities: &[Parsed]) -> Result<Arc<dyn ClientCertVerifier>> {
    let mut roots = RootCertStore::empty();
    for ca in authorities {
        roots
            .add(ca.der.clone())
            .map_err(|error| unusable(name, error))?;
    }
    WebPkiClientVerifier::builder_with_provider(roots.into(), davkeep_certs::tls::crypto())
        .build()
        .map_err(|error| unusable(name, error))
}

pub(super) fn parse<'a>(
    certificates: &'a [CertificateDer<'static>],
) -> std::result::Result<Vec<Parsed<'a>>, rustls::Error> {
    let mut parsed = Vec::new();
    for der in certificates {
        let summary = Summary::of(der).map_err(|_| CertificateError::BadEncoding)?;
        parsed.push(Parsed { der, summary });
    }
    Ok(parsed)
}

fn unusable(name: &str, cause: impl std::fmt::Display) -> Error {
    Error::Certificate(format!("cannot use the CA {name:?} for clients: {cause}"))
}
