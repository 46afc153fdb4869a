//! Inviting hosts, redeeming invitations, and managing what came of them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use davkeep_certs::{Pki, RequestedKey};
use rustls::pki_types::CertificateDer;

use super::record::{Enrolment, Invitation};
use super::table::Enrolments;
use crate::access::{NotPermitted, OwnCertificate, Policy, Rights, token};
use crate::config::check_group_name;

/// How long a record is kept after its end, so that the operator can still see what happened.
const KEPT_AFTER_END: Duration = Duration::from_secs(30 * 86_400);

/// The client that asks for a change: `admin`, or an issuer.
pub(crate) struct Requester<'a> {
    pub(crate) rights: &'a Rights,
    pub(crate) certificate: Option<&'a OwnCertificate>,
    pub(crate) policy: &'a Policy,
}

pub(crate) struct NewInvitation {
    pub(crate) name: String,
    pub(crate) groups: BTreeSet<String>,
    pub(crate) ttl: Duration,
}

impl Enrolments {
    /// Returns the new enrolment and its token.
    pub(crate) fn invite(
        &self,
        requester: &Requester,
        new: NewInvitation,
        most_per_caller: usize,
    ) -> Result<(Arc<Enrolment>, String), EnrolmentError> {
        let NewInvitation { name, groups, ttl } = new;
        let creator = &requester.rights.caller;
        let verifier = &requester.policy.verifier;
        check_name(&name)?;
        requester.check_groups(&name, &groups)?;

        let _changing = self.begin_change();
        self.check_name_is_free(&name, requester)?;
        self.remove_ended()?;
        let mut open = self.all();
        open.retain(|other| other.creator == *creator && !other.is_enrolled());
        let is_open = |other: &&Arc<Enrolment>| self.why_ended(other, requester.policy).is_none();
        if open.len() >= most_per_caller && open.iter().filter(is_open).count() >= most_per_caller {
            return Err(EnrolmentError::TooMany);
        }

        let token = token::generate();
        let id = Pki::new_enrolment_id(verifier.revocations(), &name);
        let enrolment = Enrolment {
            id: id.clone(),
            name,
            groups,
            creator: creator.clone(),
            invitation: Some(Invitation {
                token_sha256: token::hash(&token),
                expires: SystemTime::now() + ttl,
                newest_ca: verifier.newest_ca().to_owned(),
                creator_certificate: requester.certificate.cloned(),
            }),
            current: None,
            pending: None,
            newest_serial: id,
            may_lack_new_ca: false,
            recipient: None,
        };
        Ok((self.save(enrolment)?, token))
    }

    /// The enrolment whose invitation has this name and token, whether or not that still works.
    pub(crate) fn with_token(&self, name: &str, token: &str) -> Option<Arc<Enrolment>> {
        let hash = token::hash(token);
        self.find(|enrolment| {
            let mut invitation = enrolment.invitation.iter();
            enrolment.name == name && invitation.any(|invitation| invitation.token_sha256 == hash)
        })
    }

    pub(crate) fn has_name(&self, name: &str) -> bool {
        self.find(|enrolment| enrolment.name == name).is_some()
    }

    /// Whether [`redeem`](Self::redeem) is likely to give a certificate.
    pub(crate) fn may_redeem(&self, id: &str, key: &RequestedKey, policy: &Policy) -> bool {
        self.get(id).is_some_and(|enrolment| {
            let mut current = enrolment.current.iter();
            self.why_ended(&enrolment, policy).is_none()
                && current.all(|own| key.is_key_of(&own.summary))
        })
    }

    /// Uses up an invitation. The same key gets the same certificate again, in case a reply was lost.
    pub(crate) fn redeem(
        &self,
        id: &str,
        key: &RequestedKey,
        recipient: Option<String>,
        lifetime: Duration,
        policy: &Policy,
    ) -> Result<CertificateDer<'static>, EnrolmentError> {
        let _changing = self.begin_change();
        let enrolment = self.get(id).ok_or(EnrolmentError::WrongToken)?;
        if let Some(reason) = self.why_ended(&enrolment, policy) {
            return Err(EnrolmentError::InvitationEnded(reason));
        }
        match &enrolment.current {
            Some(current) if key.is_key_of(&current.summary) => return Ok(current.der.clone()),
            Some(_) => return Err(EnrolmentError::InvitationEnded("it has been used")),
            None => {}
        }
        let certificate = enrolment.creator_certificate();
        let creator = Requester {
            rights: &self.rights_of(&enrolment.creator, certificate, policy),
            certificate,
            policy,
        };
        self.check_name_is_free(&enrolment.name, &creator)?;

        let mut enrolment = Enrolment::clone(&enrolment);
        let certificate = self.sign(&mut enrolment, key, lifetime)?;
        let mut invitation = enrolment.invitation.iter();
        enrolment.may_lack_new_ca =
            invitation.any(|invitation| invitation.newest_ca != certificate.summary.issuer);
        enrolment.current = Some(certificate.clone());
        enrolment.recipient =
            recipient.filter(|key| self.may_have_recipient(&enrolment, key, policy));
        self.save(enrolment)?;
        Ok(certificate.der)
    }

    /// Why no host can use this enrolment any more, or `None` if one can.
    pub(crate) fn why_ended(&self, enrolment: &Enrolment, policy: &Policy) -> Option<&'static str> {
        let stored = enrolment.why_ended(&policy.verifier.own);
        if stored.is_some() || enrolment.is_enrolled() {
            return stored;
        }
        // An invitation lasts only while its creator could make it again.
        let Enrolment {
            creator,
            name,
            groups,
            ..
        } = enrolment;
        let rights = self.rights_of(creator, enrolment.creator_certificate(), policy);
        let is_refused = policy
            .rights
            .check_invitation(&rights, name, groups)
            .is_err();
        let of_rights = is_refused.then_some("its creator has lost the right to invite this host");
        policy.why_password_ended(creator).or(of_rights)
    }

    /// The enrolments that this client may manage, oldest first. `name` leaves out all others.
    pub(crate) fn list(&self, requester: &Requester, name: Option<&str>) -> Vec<Arc<Enrolment>> {
        let mut enrolments = self.all();
        enrolments.retain(|enrolment| name.is_none_or(|name| name == enrolment.name));
        enrolments.retain(|enrolment| requester.may_manage(enrolment));
        enrolments.sort_by_key(|enrolment| enrolment.id.clone());
        enrolments
    }

    pub(crate) fn managed_by(
        &self,
        requester: &Requester,
        id: &str,
    ) -> Result<Arc<Enrolment>, EnrolmentError> {
        match self.get(id) {
            Some(enrolment) if requester.may_manage(&enrolment) => Ok(enrolment),
            Some(_) => Err(EnrolmentError::BeyondRule),
            None => Err(EnrolmentError::NotFound),
        }
    }

    pub(crate) fn set_groups(
        &self,
        requester: &Requester,
        id: &str,
        groups: BTreeSet<String>,
    ) -> Result<Arc<Enrolment>, EnrolmentError> {
        let _changing = self.begin_change();
        let mut enrolment = Enrolment::clone(&*self.managed_by(requester, id)?);
        requester.check_groups(&enrolment.name, &groups)?;
        enrolment.groups = groups;
        Ok(self.save(enrolment)?)
    }

    /// Stores the revocation, and returns the host's name. `name` is needed if there is no record.
    pub(crate) fn revoke(
        &self,
        requester: &Requester,
        id: &str,
        name: Option<String>,
    ) -> Result<String, EnrolmentError> {
        let name = match (self.managed_by(requester, id), name) {
            (Ok(enrolment), _) => enrolment.name.clone(),
            // A restore has lost the record, but the host may be alive.
            (Err(EnrolmentError::NotFound), Some(name)) if is_id(id) => name,
            (Err(error), _) => return Err(error),
        };
        check_name(&name)?;
        requester.rights.require_issuer_of(&name)?;
        self.state.pki().revoke_enrolment(&name, id)?;
        Ok(name)
    }

    /// An issuer must not take over the name of a client that it could not revoke.
    fn check_name_is_free(&self, name: &str, requester: &Requester) -> Result<(), EnrolmentError> {
        if requester.rights.caller.is_admin() {
            return Ok(());
        }
        let policy = requester.policy;
        let revocations = policy.verifier.revocations();
        let holds_name = |other: &Enrolment| {
            other.name == name
                && !requester.may_manage(other)
                && !other.is_revoked(revocations)
                && (other.is_enrolled() || self.why_ended(other, policy).is_none())
        };
        let mut issued = self.state.pki().list()?;
        issued.retain(|record| !record.revoked && record.summary.name.as_deref() == Some(name));
        if !issued.is_empty() || self.all().iter().any(|other| holds_name(other)) {
            return Err(EnrolmentError::NameTaken(name.to_owned()));
        }
        Ok(())
    }

    /// For the reset of test mode, which leaves the hosts their certificates.
    pub(crate) fn remove_invitations(&self) -> davkeep_disk::Result<()> {
        let _changing = self.begin_change();
        let all = self.all();
        let unused = all.iter().filter(|enrolment| !enrolment.is_enrolled());
        self.remove(&unused.map(|it| it.id.as_str()).collect::<Vec<_>>())
    }

    fn remove_ended(&self) -> davkeep_disk::Result<()> {
        let long_ago = SystemTime::now() - KEPT_AFTER_END;
        let mut ended = self.all();
        ended.retain(|enrolment| {
            let mut ends = enrolment.certificates().map(|own| own.summary.not_after);
            enrolment.expires() < long_ago && ends.all(|end| end < long_ago)
        });
        let ids: Vec<&str> = ended.iter().map(|ended| ended.id.as_str()).collect();
        self.remove(&ids)
    }
}

impl Requester<'_> {
    /// Whoever could invite that host may manage it. Its creator may too, so that it can still
    /// take a group away after its rule has lost that group.
    pub(crate) fn may_manage(&self, enrolment: &Enrolment) -> bool {
        let Enrolment { name, groups, .. } = enrolment;
        let rules = &self.policy.rights;
        self.rights.caller == enrolment.creator
            || rules.check_invitation(self.rights, name, groups).is_ok()
    }

    /// Whether this client may have the host `name` in these groups.
    fn check_groups(&self, name: &str, groups: &BTreeSet<String>) -> Result<(), EnrolmentError> {
        for group in groups {
            check_group_name(group).map_err(EnrolmentError::Invalid)?;
        }
        let rights = &self.policy.rights;
        rights.check_invitation(self.rights, name, groups)?;
        Ok(())
    }
}

fn check_name(name: &str) -> Result<(), EnrolmentError> {
    davkeep_certs::check_name(name).map_err(|error| EnrolmentError::Invalid(error.to_string()))
}

fn is_id(text: &str) -> bool {
    davkeep_certs::parse_serial(text).as_deref() == Some(text)
}

/// The messages are for the client, except those of the last two.
#[derive(Debug, thiserror::Error)]
pub(crate) enum EnrolmentError {
    #[error("not found")]
    NotFound,
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    NotPermitted(#[from] NotPermitted),
    #[error(
        "someone else has given {0} a certificate or an invitation; admin can free the name with \
         `davkeep cert revoke {0}`"
    )]
    NameTaken(String),
    #[error(
        "no [[issuer]] rule lets this client invite that host with its groups, so it may not \
         manage its identity"
    )]
    BeyondRule,
    #[error(
        "this caller has as many open invitations as the server allows (invitations_per_caller)"
    )]
    TooMany,
    #[error("no invitation has this name and token")]
    WrongToken,
    #[error("the invitation no longer works: {0}")]
    InvitationEnded(&'static str),
    #[error(
        "this certificate has been replaced by a newer one; if this host did not renew it, its key \
         may have been stolen"
    )]
    Replaced,
    #[error(
        "only an enrolled host renews itself, or speaks as a host; get an invitation from \
         `davkeep cert invite`"
    )]
    NotEnrolled,
    #[error("a renewal needs a new key")]
    SameKey,
    #[error(transparent)]
    State(#[from] davkeep_disk::Error),
    #[error(transparent)]
    Ca(#[from] davkeep_certs::Error),
}
