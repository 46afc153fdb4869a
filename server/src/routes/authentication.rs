//! From a client's certificate or password to its rights.

use std::sync::Arc;

use http::HeaderMap;
use http::header::ORIGIN;

use super::context::{Context, ListenerKind, Peer, blocking};
use super::local;
use crate::access::{PasswordError, Rights, VerifiedClient};
use crate::enrolments::EnrolmentError;
use crate::http::{Refusal, credentials};

pub(super) async fn authenticate(
    context: &Arc<Context>,
    peer: &Peer,
    headers: &HeaderMap,
) -> Result<Arc<Rights>, Refusal> {
    if let Some(identity) = &peer.identity
        && identity.enrolment().is_some()
        && identity.is_valid()
        && !context.enrolments.is_current(identity)
    {
        Box::pin(admit_host(context, peer, identity)).await?;
    }
    rights(context, peer, headers).await
}

/// For a request that has waited. Returns the peer and its rights under the newest settings.
pub(super) async fn authenticate_again(
    context: &Arc<Context>,
    mut peer: Peer,
    headers: &HeaderMap,
) -> Result<(Peer, Arc<Rights>), Refusal> {
    peer.settings = Arc::clone(&context.latest.borrow());
    if let Some(identity) = peer.identity.take() {
        let Ok(identity) = peer.settings.policy.verifier.identify(&identity.chain) else {
            return Err(Refusal::forbidden(
                "the client certificate is no longer valid",
            ));
        };
        // A host may well renew while one of its requests is held, so this is no sign of a theft.
        if context.enrolments.is_replaced(&identity) {
            return Err(Refusal::forbidden(
                "this certificate was renewed meanwhile; ask again with the new one",
            ));
        }
        peer.identity = Some(identity);
    }
    let rights = rights(context, &peer, headers).await?;
    Ok((peer, rights))
}

/// A page on any site can make a browser POST with its client certificate.
pub(super) fn refuse_web_pages(headers: &HeaderMap) -> Result<(), Refusal> {
    if headers.contains_key(ORIGIN) {
        return Err(Refusal::forbidden(
            "links, identities and tests cannot be managed from a web page",
        ));
    }
    Ok(())
}

async fn rights(
    context: &Context,
    peer: &Peer,
    headers: &HeaderMap,
) -> Result<Arc<Rights>, Refusal> {
    let policy = &peer.settings.policy;
    match (&peer.identity, &policy.passwords) {
        _ if peer.listener == ListenerKind::Local => local::authenticate(context, headers),
        // A host's groups can change while its connection lasts.
        (Some(host), _) if host.is_valid() && host.enrolment().is_some() => {
            let enrolments = &context.enrolments;
            Ok(enrolments.rights_of(&host.rights.caller, host.own.as_ref(), policy))
        }
        (Some(identity), _) if identity.is_valid() => Ok(Arc::clone(&identity.rights)),
        (None, Some(passwords)) => {
            let credentials = credentials::basic(headers).ok_or(PasswordError::Missing)?;
            let check = passwords.authenticate(credentials, peer.address.ip(), &context.throttle);
            Ok(policy.rights.of(Box::pin(check).await?))
        }
        _ => Err(Refusal::forbidden("the client certificate has expired")),
    }
}

async fn admit_host(
    context: &Arc<Context>,
    peer: &Peer,
    identity: &Arc<VerifiedClient>,
) -> Result<(), Refusal> {
    let context = Arc::clone(context);
    let identity = Arc::clone(identity);
    let client = peer.address.ip();
    blocking(move || {
        let admitted = context.enrolments.admit(&identity);
        if let Err(EnrolmentError::Replaced) = admitted {
            let name = &identity.rights.caller.name;
            tracing::warn!(
                { name, serial = %identity.serial, client = %client },
                "possible theft: a certificate was used after a newer one had replaced it; if the \
                 host's key may be stolen, run `davkeep cert revoke {name}`"
            );
        }
        Ok(admitted?)
    })
    .await
}
