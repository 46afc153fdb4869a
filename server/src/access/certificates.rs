//! From a client's certificate chain to its name.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use davkeep_certs::{Summary, Trust};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};

use serde::{Deserialize, Serialize};

use super::{CERT, Caller, Rights, Rule};

const MOST_REMEMBERED: usize = 1024;

type Chain = Vec<CertificateDer<'static>>;

/// Judges client certificates under one edition of the CAs, revocations and rules.
#[derive(Debug)]
pub(crate) struct Verifier {
    /// Ours comes first, and each has its own roots, so no outside CA can pass for another.
    realms: Vec<(String, Arc<dyn ClientCertVerifier>)>,
    hints: Vec<DistinguishedName>,
    revoked: HashSet<String>,
    issuers: Vec<String>,
    rules: Vec<Rule>,
    is_mandatory: bool,
    /// Chains that have passed. Each handshake still has to prove that it holds the key.
    remembered: Mutex<HashMap<Chain, Arc<Identity>>>,
}

#[derive(Debug)]
pub(crate) struct Identity {
    pub(crate) rights: Arc<Rights>,
    pub(crate) own: Option<OwnCertificate>,
    valid: Range<SystemTime>,
}

/// Names a certificate of our own CA.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OwnCertificate {
    serial: String,
    issuer: String,
}

impl Verifier {
    pub(crate) fn new(
        own: &Trust,
        outside: &[(String, Chain)],
        rules: &[Rule],
        is_mandatory: bool,
    ) -> Result<Self, Error> {
        let mut realms = Vec::new();
        for (name, certificates) in
            [(CERT, &own.authorities)].into_iter().chain(outside.iter().map(|(name, it)| (&**name, it)))
        {
            let mut roots = RootCertStore::empty();
            certificates.iter().try_for_each(|certificate| roots.add(certificate.clone()))?;
            let verifier =
                WebPkiClientVerifier::builder_with_provider(Arc::new(roots), davkeep_certs::tls::crypto()).build();
            realms.push((name.to_owned(), verifier.map_err(|error| Error::General(error.to_string()))?));
        }
        let hints = realms.iter().flat_map(|(_, verifier)| verifier.root_hint_subjects().to_vec()).collect();
        Ok(Self {
            realms,
            hints,
            revoked: own.revoked.clone(),
            issuers: own.authorities.iter().filter_map(|it| Some(Summary::of(it).ok()?.subject)).collect(),
            rules: rules.to_vec(),
            is_mandatory,
            remembered: Mutex::default(),
        })
    }

    pub(crate) fn identify(&self, chain: &[CertificateDer<'static>]) -> Result<Arc<Identity>, Error> {
        let remembered = || self.remembered.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(identity) = remembered().get(chain).filter(|identity| identity.is_valid()) {
            return Ok(Arc::clone(identity));
        }
        let identity = Arc::new(self.verify(chain)?);
        let mut remembered = remembered();
        if remembered.len() >= MOST_REMEMBERED {
            remembered.clear();
        }
        remembered.insert(chain.to_vec(), Arc::clone(&identity));
        Ok(identity)
    }

    /// Whether it is neither revoked nor from a CA that has retired.
    pub(crate) fn stands(&self, certificate: &OwnCertificate) -> bool {
        !self.revoked.contains(&certificate.serial) && self.issuers.contains(&certificate.issuer)
    }

    fn verify(&self, chain: &[CertificateDer<'static>]) -> Result<Identity, Error> {
        let (leaf, intermediates) = chain.split_first().ok_or(Error::NoCertificatesPresented)?;
        let mut refusal: Error = CertificateError::UnknownIssuer.into();
        for (realm, verifier) in &self.realms {
            match verifier.verify_client_cert(leaf, intermediates, UnixTime::now()) {
                Ok(_) => return self.name(realm, chain),
                Err(Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {}
                Err(other) => refusal = other,
            }
        }
        Err(refusal)
    }

    fn name(&self, realm: &str, chain: &[CertificateDer]) -> Result<Identity, Error> {
        let chain: Vec<Summary> =
            chain.iter().map(Summary::of).collect::<Result<_, _>>().map_err(|_| CertificateError::BadEncoding)?;
        let leaf = &chain[0];
        let own = (realm == CERT).then(|| OwnCertificate { serial: leaf.serial.clone(), issuer: leaf.issuer.clone() });
        if own.as_ref().is_some_and(|own| !self.stands(own)) {
            return Err(CertificateError::Revoked.into());
        }
        let caller = Caller {
            realm: realm.to_owned(),
            name: leaf.name.clone().ok_or(CertificateError::ApplicationVerificationFailure)?,
        };
        // Any that have expired already were not on the path that passed.
        let until = chain
            .iter()
            .map(|it| it.not_after)
            .filter(|end| *end >= SystemTime::now())
            .fold(leaf.not_after, SystemTime::min);
        Ok(Identity {
            rights: Arc::new(Rights::of(caller, &self.rules)),
            own,
            valid: leaf.not_before..until + Duration::from_secs(1),
        })
    }
}

impl Identity {
    pub(crate) fn is_valid(&self) -> bool {
        self.valid.contains(&SystemTime::now())
    }
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_mandatory
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer,
        rest: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let chain: Chain = [leaf].into_iter().chain(rest).map(|certificate| certificate.clone().into_owned()).collect();
        self.identify(&chain).map(|_| ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.realms[0].1.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.realms[0].1.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.realms[0].1.supported_verify_schemes()
    }
}
