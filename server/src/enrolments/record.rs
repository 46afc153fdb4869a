//! What the state folder holds about one enrolment. The names of the fields are stored.

use std::collections::BTreeSet;
use std::time::SystemTime;

use davkeep_certs::pem::{self, PemError};
use davkeep_certs::{EnrolmentTag, Error, Revocations, Summary};
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};

use crate::access::{Caller, OwnCas, OwnCertificate};

/// The subfolder of the state folder.
pub(super) const FOLDER: &str = "enrolments";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Enrolment {
    /// It is made like a serial. It is no secret.
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) groups: BTreeSet<String>,
    pub(crate) creator: Caller,
    /// `None` in a record that was made again from the host's certificate, after a restore.
    pub(super) invitation: Option<Invitation>,
    /// The certificate that the host uses. `None` until it has enrolled.
    pub(super) current: Option<HostCertificate>,
    /// A renewal that has not been used yet.
    pub(super) pending: Option<HostCertificate>,
    /// The latest serial that is known, or at first the ID. Serials sort by their time of issue.
    pub(super) newest_serial: String,
    /// The host enrolled with an invitation that lacks the newest CA, and has not connected since.
    /// If the reply was lost, it still needs the old CA.
    #[serde(default)]
    pub(super) may_lack_new_ca: bool,
    /// The host's public key for sealed files. Once it is set, it never changes.
    pub(crate) recipient: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Invitation {
    pub(super) token_sha256: String,
    #[serde(with = "humantime_serde")]
    pub(super) expires: SystemTime,
    /// The subject of the newest CA in it. A host cannot verify the server once that has retired.
    pub(super) newest_ca: String,
    /// The certificate with which it was made, if that is one of ours.
    pub(super) creator_certificate: Option<OwnCertificate>,
}

impl Enrolment {
    pub(crate) fn is_enrolled(&self) -> bool {
        self.current.is_some()
    }

    /// When the host's certificate ends. Until it has one, when the invitation does.
    pub(crate) fn expires(&self) -> SystemTime {
        match (&self.current, &self.invitation) {
            (Some(current), _) => current.summary.not_after,
            (None, Some(invitation)) => invitation.expires,
            (None, None) => SystemTime::UNIX_EPOCH,
        }
    }

    pub(super) fn certificates(&self) -> impl Iterator<Item = &HostCertificate> {
        self.current.iter().chain(&self.pending)
    }

    pub(crate) fn is_revoked(&self, revocations: &Revocations) -> bool {
        revocations.contains_enrolment(&self.name, &self.id)
    }

    /// Why no host can use it any more, as far as the state folder tells. The running server also
    /// asks whether the creator of an unused invitation still has the right to it.
    pub(super) fn why_ended(&self, own: &OwnCas) -> Option<&'static str> {
        if self.is_revoked(&own.revocations) {
            return Some("it is revoked");
        }
        // A renewal that was never used may never have arrived.
        let has_expired = self.expires() <= SystemTime::now();
        if self.is_enrolled() {
            let mut certificates = self.certificates();
            if has_expired {
                return Some("its host's certificate has expired");
            }
            let has_ca = certificates.any(|certificate| own.has(&certificate.summary.issuer));
            return (!has_ca).then_some("the CA of its host's certificate is retired");
        }
        if has_expired {
            return Some("it expired before a host used it");
        }
        let lacks_ca = !own.has(&self.invitation.as_ref()?.newest_ca);
        own.why_creator_ended(&self.creator, self.creator_certificate())
            .or(lacks_ca.then_some("the CA that it names is retired"))
    }

    /// The invitation, unless it is used or has ended.
    pub(super) fn open_invitation(&self, own: &OwnCas) -> Option<&Invitation> {
        let is_open = !self.is_enrolled() && self.why_ended(own).is_none();
        self.invitation.as_ref().filter(|_| is_open)
    }

    pub(super) fn creator_certificate(&self) -> Option<&OwnCertificate> {
        self.invitation.as_ref()?.creator_certificate.as_ref()
    }

    pub(super) fn tag(&self) -> EnrolmentTag {
        EnrolmentTag {
            id: self.id.clone(),
            creator_realm: self.creator.realm.clone(),
            creator_name: self.creator.name.clone(),
        }
    }

    /// The record of a host that enrolled after the backup that this state folder came from.
    pub(super) fn recovered(name: &str, tag: &EnrolmentTag) -> Self {
        Self {
            id: tag.id.clone(),
            name: name.to_owned(),
            // A certificate holds no groups, because they can change while it lasts.
            groups: BTreeSet::new(),
            creator: Caller {
                realm: tag.creator_realm.clone(),
                name: tag.creator_name.clone(),
            },
            invitation: None,
            current: None,
            pending: None,
            newest_serial: tag.id.clone(),
            may_lack_new_ca: false,
            recipient: None,
        }
    }
}

/// A host's certificate. It is stored as PEM.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct HostCertificate {
    pub(super) der: CertificateDer<'static>,
    pub(crate) summary: Summary,
}

impl HostCertificate {
    pub(super) fn new(der: CertificateDer<'static>) -> Result<Self, Error> {
        let summary = Summary::of(&der).map_err(|cause| Error::Signing(cause.to_string()))?;
        Ok(Self { der, summary })
    }

    pub(super) fn has_expired(&self) -> bool {
        self.summary.not_after < SystemTime::now()
    }
}

impl TryFrom<String> for HostCertificate {
    type Error = PemError;

    fn try_from(text: String) -> Result<Self, PemError> {
        let der = pem::certificates(text.as_bytes())?.remove(0);
        let summary = Summary::of(&der)?;
        Ok(Self { der, summary })
    }
}

impl From<HostCertificate> for String {
    fn from(certificate: HostCertificate) -> Self {
        pem::encode(&certificate.der)
    }
}
