//! From a client's certificate chain to its name.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use davkeep_certs::{Revocations, Summary};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use serde::{Deserialize, Serialize};

use super::realms::{self, Described};
use super::{CERT, Caller, Realm, Rights, Rules};

const MOST_REMEMBERED: usize = 1024;

type Chain = Vec<CertificateDer<'static>>;

/// Judges client certificates under one edition of the CAs, revocations and rules.
#[derive(Debug)]
pub(crate) struct Verifier {
    /// Ours comes first.
    realms: Vec<Realm>,
    hints: Vec<DistinguishedName>,
    revocations: Arc<Revocations>,
    rules: Rules,
    is_mandatory: bool,
    /// Chains that have passed. Each handshake still has to prove that it holds the key.
    remembered: Mutex<HashMap<Chain, Arc<Identity>>>,
}

#[derive(Debug)]
pub(crate) struct Identity {
    pub(crate) rights: Arc<Rights>,
    pub(crate) own: Option<OwnCertificate>,
    pub(crate) serial: String,
    valid: Range<SystemTime>,
}

/// What a certificate that was refused says about itself, for the log. None of it is proved.
pub(crate) struct Refused {
    pub(crate) name: Option<String>,
    pub(crate) serial: String,
    /// Where rustls's own words would not name the cause.
    pub(crate) reason: Option<&'static str>,
}

tokio::task_local! {
    /// rustls hands back only an error, whose kind chooses the alert that the client gets.
    static REFUSED: Cell<Option<Refused>>;
}

/// Names a certificate of our own CA.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OwnCertificate {
    serial: String,
    issuer: String,
}

impl Verifier {
    pub(crate) fn new(
        own: &[CertificateDer<'static>],
        revocations: &Arc<Revocations>,
        outside: &[Realm],
        rules: &Rules,
        is_mandatory: bool,
    ) -> crate::Result<Self> {
        let own =
            realms::describe(own).map_err(|error| crate::Error::Certificate(error.to_string()))?;
        let realms = [&[Realm::new(CERT, own)?], outside].concat();
        Ok(Self {
            hints: realms
                .iter()
                .flat_map(|realm| realm.verifier.root_hint_subjects().to_vec())
                .collect(),
            realms,
            revocations: Arc::clone(revocations),
            rules: rules.clone(),
            is_mandatory,
            remembered: Mutex::default(),
        })
    }

    pub(crate) fn identify(
        &self,
        chain: &[CertificateDer<'static>],
    ) -> Result<Arc<Identity>, Error> {
        let remembered = || {
            self.remembered
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        if let Some(identity) = remembered()
            .get(chain)
            .filter(|identity| identity.is_valid())
        {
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

    /// `name` is the one that it was issued to.
    pub(crate) fn is_revoked(&self, name: &str, certificate: &OwnCertificate) -> bool {
        self.revocations.contains(name, &certificate.serial)
    }

    pub(crate) fn is_retired(&self, certificate: &OwnCertificate) -> bool {
        !self.realms[0]
            .authorities
            .iter()
            .any(|ca| ca.subject == certificate.issuer)
    }

    fn verify(&self, chain: &[CertificateDer<'static>]) -> Result<Identity, Error> {
        let chain = realms::describe(chain)?;
        self.name(&Realm::find(&self.realms, &chain)?.name, &chain)
    }

    fn name(&self, realm: &str, chain: &[Described]) -> Result<Identity, Error> {
        let leaf = &chain[0].1;
        let caller = Caller {
            realm: realm.to_owned(),
            name: leaf
                .name
                .clone()
                .ok_or(CertificateError::ApplicationVerificationFailure)?,
        };
        let own = (realm == CERT).then(|| OwnCertificate {
            serial: leaf.serial.clone(),
            issuer: leaf.issuer.clone(),
        });
        if own
            .as_ref()
            .is_some_and(|own| self.is_revoked(&caller.name, own))
        {
            return Err(CertificateError::Revoked.into());
        }
        // Any that have expired already were not on the path that passed.
        let until = chain
            .iter()
            .map(|(_, it)| it.not_after)
            .filter(|end| *end >= SystemTime::now())
            .fold(leaf.not_after, SystemTime::min);
        Ok(Identity {
            rights: self.rules.rights(caller),
            serial: leaf.serial.clone(),
            own,
            valid: leaf.not_before..until + Duration::from_secs(1),
        })
    }
}

impl Refused {
    /// Runs a handshake, and also returns the client's certificate if that was refused.
    pub(crate) async fn during<T>(handshake: impl Future<Output = T>) -> (T, Option<Self>) {
        REFUSED
            .scope(Cell::new(None), async {
                (handshake.await, REFUSED.with(Cell::take))
            })
            .await
    }

    fn note(certificate: &CertificateDer, error: &Error) {
        let Ok(Summary {
            name,
            serial,
            is_version_1,
            ..
        }) = Summary::of(certificate)
        else {
            return;
        };
        let reason = match error {
            _ if is_version_1 => Some(
                "the certificate is of X.509 version 1; issue it again with an extension, such as extendedKeyUsage=clientAuth",
            ),
            Error::InvalidCertificate(CertificateError::ApplicationVerificationFailure) => Some(
                "the certificate must have exactly one common name (CN), or else none and exactly one DNS name",
            ),
            _ => None,
        };
        let _ = REFUSED.try_with(|refused| {
            refused.set(Some(Self {
                name,
                serial,
                reason,
            }))
        });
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
        let chain: Chain = [leaf]
            .into_iter()
            .chain(rest)
            .map(|certificate| certificate.clone().into_owned())
            .collect();
        self.identify(&chain)
            .map(|_| ClientCertVerified::assertion())
            .inspect_err(|error| Refused::note(leaf, error))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.realms[0]
            .verifier
            .verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.realms[0]
            .verifier
            .verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.realms[0].verifier.supported_verify_schemes()
    }
}
