//! From a client's certificate chain to its name.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use davkeep_certs::{Revocations, Summary};
use parking_lot::Mutex;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use serde::{Deserialize, Serialize};

use super::passwords::Passwords;
use super::realms::{self, Parsed, Realm};
use super::rights::{Caller, Rights, RightsCache};
use crate::config::{CERT, USER};

const CACHE_SIZE: usize = 8192;

type Chain = Vec<CertificateDer<'static>>;

/// Verifies client certificates. A change to the CAs, revocations or rules makes a new one.
#[derive(Debug)]
pub(crate) struct Verifier {
    /// Our own CA's realm comes first.
    realms: Vec<Realm>,
    hints: Vec<DistinguishedName>,
    pub(crate) own: OwnCas,
    rights: Arc<RightsCache>,
    is_mandatory: bool,
    /// Chains that have passed. Each handshake still has to prove that it holds the key.
    verified: Mutex<HashMap<Chain, Arc<VerifiedClient>>>,
}

/// Our own CAs, and what is revoked. A command knows as much of these as the running server.
#[derive(Debug)]
pub(crate) struct OwnCas {
    /// Of the CAs that are in use, oldest first.
    pub(crate) subjects: Vec<String>,
    pub(crate) revocations: Arc<Revocations>,
}

/// A client whose certificate has been verified.
#[derive(Clone, Debug)]
pub(crate) struct VerifiedClient {
    pub(crate) rights: Arc<Rights>,
    /// `None` for a certificate of an outside CA.
    pub(crate) own: Option<OwnCertificate>,
    pub(crate) serial: String,
    /// What the client sent, its own certificate first.
    pub(crate) chain: Chain,
    valid: Range<SystemTime>,
}

/// Names a certificate of our own CA. The names of its fields are stored in the state folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OwnCertificate {
    serial: String,
    pub(crate) issuer: String,
    /// The ID of the enrolment, in the certificate of an enrolled host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) enrolment: Option<String>,
}

impl Verifier {
    pub(crate) fn new(
        own: &[CertificateDer<'static>],
        revocations: &Arc<Revocations>,
        outside: &[Realm],
        rights: &Arc<RightsCache>,
        is_mandatory: bool,
    ) -> crate::error::Result<Self> {
        let own_cas = OwnCas::new(own, revocations);
        let own = realms::parse(own)
            .map_err(|error| crate::error::Error::Certificate(error.to_string()))?;
        let realms = [&[Realm::new(CERT, own)?], outside].concat();
        Ok(Self {
            hints: realms
                .iter()
                .flat_map(|realm| realm.verifier.root_hint_subjects().to_vec())
                .collect(),
            realms,
            own: own_cas,
            rights: Arc::clone(rights),
            is_mandatory,
            verified: Mutex::default(),
        })
    }

    pub(crate) fn identify(
        &self,
        chain: &[CertificateDer<'static>],
    ) -> Result<Arc<VerifiedClient>, Error> {
        if let Some(identity) = self.verified.lock().get(chain)
            && identity.is_valid()
        {
            return Ok(Arc::clone(identity));
        }
        let identity = Arc::new(self.verify(chain)?);
        let mut verified = self.verified.lock();
        if verified.len() >= CACHE_SIZE {
            verified.clear();
        }
        verified.insert(chain.to_vec(), Arc::clone(&identity));
        Ok(identity)
    }

    /// Spares each open connection a new check of its signatures, unless the CAs have changed.
    pub(crate) fn take_over(&self, old: &Self) {
        let mut pairs = self.realms.iter().zip(&old.realms);
        if self.realms.len() != old.realms.len() || !pairs.all(|(new, old)| new.is_same(old)) {
            return;
        }
        let clients: Vec<Arc<VerifiedClient>> = old.verified.lock().values().cloned().collect();
        let mut verified = self.verified.lock();
        for client in clients {
            let caller = &client.rights.caller;
            let mut own = client.own.iter();
            if !own.any(|own| own.is_revoked(&caller.name, &self.own.revocations)) {
                let rights = self.rights.of(caller.clone());
                let client = VerifiedClient {
                    rights,
                    ..VerifiedClient::clone(&client)
                };
                verified.insert(client.chain.clone(), Arc::new(client));
            }
        }
    }

    pub(crate) fn revocations(&self) -> &Revocations {
        &self.own.revocations
    }

    /// The subject of the CA that signs new certificates.
    pub(crate) fn newest_ca(&self) -> &str {
        self.own.subjects.last().expect("there is always a CA")
    }

    fn verify(&self, sent: &[CertificateDer<'static>]) -> Result<VerifiedClient, Error> {
        let chain = realms::parse(sent)?;
        let realm = Realm::find(&self.realms, &chain)?;
        let leaf = &chain[0].summary;
        let Some(name) = leaf.name.clone() else {
            return Err(CertificateError::ApplicationVerificationFailure.into());
        };
        let own = (realm.name == CERT).then(|| OwnCertificate {
            serial: leaf.serial.clone(),
            issuer: leaf.issuer.clone(),
            enrolment: leaf.enrolment.as_ref().map(|tag| tag.id.clone()),
        });
        if own
            .as_ref()
            .is_some_and(|own| own.is_revoked(&name, &self.own.revocations))
        {
            return Err(CertificateError::Revoked.into());
        }
        let caller = Caller {
            realm: realm.name.clone(),
            name,
        };
        Ok(VerifiedClient {
            rights: self.rights.of(caller),
            serial: leaf.serial.clone(),
            own,
            chain: sent.to_vec(),
            valid: leaf.not_before..first_expiry(&chain) + Duration::from_secs(1),
        })
    }
}

impl OwnCas {
    pub(crate) fn new(certificates: &[CertificateDer], revocations: &Arc<Revocations>) -> Self {
        let summaries = certificates.iter().filter_map(|ca| Summary::of(ca).ok());
        Self {
            subjects: summaries.map(|ca| ca.subject).collect(),
            revocations: Arc::clone(revocations),
        }
    }

    pub(crate) fn has(&self, subject: &str) -> bool {
        self.subjects.iter().any(|own| own == subject)
    }

    /// Why a link or an invitation has ended with the certificate that made it, if it has.
    pub(crate) fn why_creator_ended(
        &self,
        creator: &Caller,
        certificate: Option<&OwnCertificate>,
    ) -> Option<&'static str> {
        let certificate = certificate?;
        if certificate.is_revoked(&creator.name, &self.revocations) {
            return Some("the certificate that made it is revoked");
        }
        (!self.has(&certificate.issuer))
            .then_some("the CA of the certificate that made it is retired")
    }
}

impl OwnCertificate {
    fn is_revoked(&self, name: &str, revocations: &Revocations) -> bool {
        let enrolment = self.enrolment.as_ref();
        revocations.contains(name, &self.serial)
            || enrolment.is_some_and(|id| revocations.contains_enrolment(name, id))
    }
}

impl VerifiedClient {
    /// The ID of its enrolment, if it is an enrolled host.
    pub(crate) fn enrolment(&self) -> Option<&str> {
        self.own.as_ref()?.enrolment.as_deref()
    }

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
        match self.identify(&chain) {
            Ok(_) => Ok(ClientCertVerified::assertion()),
            Err(error) => {
                RejectedCertificate::record(leaf, &error);
                Err(error)
            }
        }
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

/// When a verified chain ends. A certificate that has expired already was not needed to verify it.
fn first_expiry(chain: &[Parsed]) -> SystemTime {
    chain
        .iter()
        .map(|certificate| certificate.summary.not_after)
        .filter(|end| *end >= SystemTime::now())
        .fold(chain[0].summary.not_after, SystemTime::min)
}

/// Who is let in at the moment, and with what rights.
pub(crate) struct Policy {
    pub(crate) verifier: Arc<Verifier>,
    /// `None` unless the configuration has `[passwords]`.
    pub(crate) passwords: Option<Arc<Passwords>>,
    pub(crate) rights: Arc<RightsCache>,
}

impl Policy {
    /// Why what a user has made has ended with their password, if it has.
    pub(crate) fn why_password_ended(&self, creator: &Caller) -> Option<&'static str> {
        let has_password = self.passwords.iter().any(|all| all.has(&creator.name));
        (creator.realm == USER && !has_password).then_some("its creator no longer has a password")
    }
}

/// What a rejected certificate says about itself. None of it is proved.
pub(crate) struct RejectedCertificate {
    pub(crate) name: Option<String>,
    pub(crate) serial: String,
    /// Set where rustls's own message would not name the cause.
    pub(crate) reason: Option<&'static str>,
}

tokio::task_local! {
    /// rustls returns only an error, so the certificate is passed on beside it.
    static REJECTED: Cell<Option<RejectedCertificate>>;
}

impl RejectedCertificate {
    /// Runs a handshake. Also returns the client's certificate, if that was rejected.
    pub(crate) async fn during<T>(handshake: impl Future<Output = T>) -> (T, Option<Self>) {
        let observed = async {
            let outcome = handshake.await;
            (outcome, REJECTED.with(Cell::take))
        };
        REJECTED.scope(Cell::new(None), observed).await
    }

    pub(super) fn record(certificate: &CertificateDer, error: &Error) {
        let Ok(summary) = Summary::of(certificate) else {
            return;
        };
        let reason = match error {
            _ if summary.is_version_1 => Some(
                "the certificate is of X.509 version 1; issue it again with an extension, \
                 such as extendedKeyUsage=clientAuth",
            ),
            Error::InvalidCertificate(CertificateError::ApplicationVerificationFailure) => Some(
                "the certificate must have exactly one common name (CN), \
                 or else none and exactly one DNS name",
            ),
            _ => None,
        };
        let rejected = Self {
            name: summary.name,
            serial: summary.serial,
            reason,
        };
        let _ = REJECTED.try_with(|slot| slot.set(Some(rejected)));
    }
}
