//! `/.davkeep/identities`: invites hosts, and lists, regroups and revokes them.

use std::sync::Arc;
use std::time::Duration;

use davkeep_client::identities::{
    GroupsRequest, Identity, Invitation, InviteRequest, NewIdentity, RecipientRequest,
    RevokeIdentityRequest, RevokedIdentity,
};
use davkeep_client::routes::est;
use http::StatusCode;

use super::ApiCall;
use crate::audit::Subject;
use crate::enrolments::{Enrolment, EnrolmentError, NewInvitation};
use crate::http::{Refusal, Response, reply};
use crate::routes::context::blocking;
use crate::routes::est::check_recipient;

const DEFAULT_TTL: Duration = Duration::from_secs(3600);

pub(super) fn list(call: &ApiCall) -> Result<Response, Refusal> {
    let name = call.parameter("name");
    let all = call
        .context
        .enrolments
        .list(&call.requester(), name.as_deref());
    let all: Vec<Identity> = all.iter().map(|one| describe(call, one)).collect();
    Ok(reply::json(StatusCode::OK, &all))
}

pub(super) fn get(call: &ApiCall) -> Result<Response, Refusal> {
    let enrolment = call
        .context
        .enrolments
        .managed_by(&call.requester(), &call.id)?;
    Ok(reply::json(StatusCode::OK, &describe(call, &enrolment)))
}

/// For a host that enrolled without a key for sealed files, or whose key a restore has lost.
pub(super) fn set_recipient(call: &ApiCall) -> Result<Response, Refusal> {
    let RecipientRequest { recipient } = call.json(r#"{"recipient": "age1…"}"#)?;
    check_recipient(&recipient)?;
    let id = call.enrolment().ok_or(EnrolmentError::NotEnrolled)?;
    let enrolments = &call.context.enrolments;
    if enrolments.lacks_recipient(id, &recipient, &call.settings.policy)? {
        let subject = Subject::new("set_recipient").named(&recipient);
        call.audit.begin_with(subject.allow_unrecorded())?;
        enrolments.set_recipient(id, recipient);
    }
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

pub(super) fn invite(call: &ApiCall) -> Result<Response, Refusal> {
    let request: InviteRequest = call.json(r#"{"name": "web1", "groups": ["db"], "ttl": "1h"}"#)?;
    let boot_url = call.boot_url()?;
    let new = NewInvitation {
        name: request.name,
        groups: request.groups,
        ttl: match request.ttl {
            Some(text) => davkeep_client::duration(&text).map_err(Refusal::bad_request)?,
            None => DEFAULT_TTL,
        },
    };
    let limit = call.settings.config.limits.invitations_per_caller;
    let enrolments = &call.context.enrolments;
    begin(call, Subject::new("invite"), &new.name)?;
    let (enrolment, token) = enrolments.invite(&call.requester(), new, limit)?;
    log(call, &enrolment, "host invited");

    let identity = describe(call, &enrolment);
    let invitation = Invitation {
        name: identity.name.clone(),
        token,
        url: call.context.url.clone(),
        enroll_url: format!("{boot_url}{}", est::BASE),
        ca: call.settings.invitation_ca.clone(),
        expires: identity.expires.clone(),
        id: Some(identity.id.clone()),
    };
    let created = NewIdentity {
        identity,
        invitation,
    };
    Ok(reply::json(StatusCode::CREATED, &created))
}

pub(super) fn set_groups(call: &ApiCall) -> Result<Response, Refusal> {
    let request: GroupsRequest = call.json(r#"{"groups": ["db"]}"#)?;
    let enrolments = &call.context.enrolments;
    let old = enrolments.managed_by(&call.requester(), &call.id)?;
    begin(call, Subject::new("set_groups"), &old.name)?;
    call.context
        .former_groups
        .add_of_enrolment(&old.id, &old.groups);
    let enrolment = enrolments.set_groups(&call.requester(), &call.id, request.groups)?;
    call.context.groups_have_changed(&enrolment.id);
    log(call, &enrolment, "host's groups changed");
    Ok(reply::json(StatusCode::OK, &describe(call, &enrolment)))
}

/// Answers only once the server refuses the host.
pub(super) async fn revoke(call: ApiCall) -> Result<Response, Refusal> {
    let id = call.id.clone();
    let context = Arc::clone(&call.context);
    let name = blocking(move || {
        let request: RevokeIdentityRequest = serde_json::from_slice(&call.body).unwrap_or_default();
        let enrolments = &call.context.enrolments;
        let known = enrolments.managed_by(&call.requester(), &call.id).ok();
        let name = known.map(|it| it.name.clone()).or(request.name.clone());
        let subject = Subject::new("cert_revoke").allow_unrecorded();
        begin(&call, subject, &name.unwrap_or_default())?;
        let name = enrolments.revoke(&call.requester(), &call.id, request.name)?;
        tracing::info!({ name, identity = %call.id, by = %call.rights.caller }, "host revoked");
        Ok(name)
    })
    .await?;

    context
        .wait_until_revoked(|all| all.contains_enrolment(&name, &id))
        .await?;
    Ok(reply::json(
        StatusCode::OK,
        &RevokedIdentity { revoked: id },
    ))
}

/// A caller that is no issuer of this name is about to be refused, and goes on record as that.
fn begin(call: &ApiCall, subject: Subject, name: &str) -> Result<(), Refusal> {
    call.audit.describe(subject.named(name));
    if call.rights.require_issuer_of(name).is_ok() {
        call.audit.begin()?;
    }
    Ok(())
}

fn describe(call: &ApiCall, enrolment: &Enrolment) -> Identity {
    let enrolments = &call.context.enrolments;
    let ended = enrolments.why_ended(enrolment, &call.settings.policy);
    let revoked = enrolment.is_revoked(call.settings.policy.verifier.revocations());
    Identity {
        id: enrolment.id.clone(),
        name: enrolment.name.clone(),
        groups: enrolment.groups.clone(),
        creator: enrolment.creator.to_string(),
        enrolled: enrolment.is_enrolled(),
        revoked,
        recipient: enrolment.recipient.clone().filter(|_| !revoked),
        revoked_recipient: enrolment.recipient.clone().filter(|_| revoked),
        ended: ended.map(str::to_owned),
        expires: humantime::format_rfc3339_seconds(enrolment.expires()).to_string(),
    }
}

fn log(call: &ApiCall, enrolment: &Enrolment, event: &str) {
    let Enrolment { id, name, .. } = enrolment;
    let groups = Vec::from_iter(enrolment.groups.iter().cloned()).join(",");
    tracing::info!({ name, identity = %id, groups, by = %call.rights.caller }, "{event}");
}
