//! Which CA a client belongs to.

use std::sync::Arc;

use davkeep_certs::Summary;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{CertificateError, RootCertStore};

use crate::{Error, Result};

/// A certificate, and what it says.
pub(super) type Described<'a> = (&'a CertificateDer<'static>, Summary);

/// The CAs that rules know by one name. Each realm has its own, so none can pass for another.
#[derive(Clone, Debug)]
pub(crate) struct Realm {
    pub(super) name: String,
    pub(super) verifier: Arc<dyn ClientCertVerifier>,
    pub(super) authorities: Vec<Summary>,
}

impl Realm {
    pub(super) fn new(name: &str, authorities: Vec<Described>) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        for (certificate, _) in &authorities {
            roots
                .add((*certificate).clone())
                .map_err(|error| unusable(name, error))?;
        }
        let verifier = WebPkiClientVerifier::builder_with_provider(
            Arc::new(roots),
            davkeep_certs::tls::crypto(),
        );
        Ok(Self {
            name: name.to_owned(),
            verifier: verifier.build().map_err(|error| unusable(name, error))?,
            authorities: authorities
                .into_iter()
                .map(|(_, summary)| summary)
                .collect(),
        })
    }

    /// The realms of `[client_cas]`. A file may hold a CA's whole chain, so two files can share a root.
    /// A CA that is in several files belongs only to the one in which it is the last of its chain.
    pub(crate) fn outside(files: &[(&String, Vec<CertificateDer<'static>>)]) -> Result<Vec<Self>> {
        let mut described = Vec::new();
        for (name, certificates) in files {
            described.push((
                name.as_str(),
                describe(certificates).map_err(|error| unusable(name, error))?,
            ));
        }
        let mut realms = Vec::new();
        for (name, file) in &described {
            let mut own = Vec::new();
            for (certificate, ca) in file {
                let mut others = described
                    .iter()
                    .filter(|(other, file)| other != name && holds(file, ca))
                    .peekable();
                if others.peek().is_some() && !ends_chain(file, ca) {
                    continue;
                }
                if let Some((other, _)) = others.find(|(_, file)| ends_chain(file, ca)) {
                    return Err(Error::Invalid(format!(
                        "[client_cas] {name} and {other} both name the CA {:?}, so it is ambiguous whose its clients are; \
                         keep it in one of the two files",
                        ca.name.as_deref().unwrap_or(&ca.serial)
                    )));
                }
                if !ends_chain(file, ca) {
                    tracing::warn!(
                        "[client_cas] {name} also admits the clients of every other CA below {:?}; \
                         if you do not mean those, take that certificate out of its file",
                        ca.name.as_deref().unwrap_or(&ca.serial)
                    );
                }
                own.push((*certificate, ca.clone()));
            }
            realms.push(Self::new(name, own)?);
        }
        Ok(realms)
    }

    /// The realm of the nearest CA above the client's certificate, which is the first of `chain`.
    pub(super) fn find<'a>(
        realms: &'a [Self],
        chain: &[Described],
    ) -> std::result::Result<&'a Self, rustls::Error> {
        let ((leaf, _), intermediates) = chain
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
                .filter(|(_, ca)| !is_foreign(ca))
                .map(|(der, _)| (*der).clone())
                .collect();
            match realm
                .verifier
                .verify_client_cert(leaf, &usable, UnixTime::now())
            {
                Ok(_) => return Ok(realm),
                Err(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {}
                Err(other) => refusal = other,
            }
        }
        Err(refusal)
    }

    fn has(&self, ca: &Summary) -> bool {
        self.authorities.iter().any(|own| own.has_key_of(ca))
    }
}

pub(super) fn describe<'a>(
    certificates: &'a [CertificateDer<'static>],
) -> std::result::Result<Vec<Described<'a>>, rustls::Error> {
    let describe = |certificate| {
        Ok((
            certificate,
            Summary::of(certificate).map_err(|_| CertificateError::BadEncoding)?,
        ))
    };
    certificates.iter().map(describe).collect()
}

fn holds(file: &[Described], ca: &Summary) -> bool {
    file.iter().any(|(_, held)| held.has_key_of(ca))
}

/// Whether `ca` has issued no other CA in `file`.
fn ends_chain(file: &[Described], ca: &Summary) -> bool {
    !file
        .iter()
        .any(|(_, other)| other.issuer == ca.subject && !other.has_key_of(ca))
}

fn unusable(name: &str, cause: impl std::fmt::Display) -> Error {
    Error::Certificate(format!("cannot use the CA {name:?} for clients: {cause}"))
}
