//! From a request on a connection to its response.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use davkeep_api::routes;
use headers::{Connection, HeaderMapExt};
use http::header::{CONTENT_SECURITY_POLICY, SERVER, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, StatusCode, Version};
use http_body::Body;
use hyper::body::Incoming;

use super::context::Context;
use super::peer::{ListenerKind, Peer};
use super::{api, boot, dav};
use crate::access::{PasswordError, Rights};
use crate::http::{
    LogLine, LoggedBody, Refusal, Request, RequestBody, Response, credentials, reply,
};

pub(crate) async fn respond(
    context: Arc<Context>,
    peer: Peer,
    request: http::Request<Incoming>,
) -> http::Response<LoggedBody> {
    let has_http1_body = request.version() <= Version::HTTP_11 && !request.body().is_end_stream();
    let was_read = has_http1_body.then(Arc::<AtomicBool>::default);
    let request = request.map(|incoming| RequestBody {
        incoming,
        was_read: was_read.clone(),
    });
    let mut line = LogLine::begin(peer.address.ip(), &request);
    if let (Some(line), Some(identity)) = (&mut line, &peer.identity) {
        line.caller = Some(identity.rights.caller.clone());
        line.serial = Some(identity.serial.clone());
    }

    let outcome = match peer.listener {
        ListenerKind::Dav => route_authenticated(&context, peer, request, &mut line).await,
        _ => Box::pin(route_anonymous(&context, &peer, request.into_parts().0)).await,
    };
    let mut response = outcome.unwrap_or_else(Response::from);
    add_standard_headers(response.headers_mut());
    // An unread body would be taken for the next request, so hyper closes the connection.
    // The client must know not to send another request on it.
    if was_read.is_some_and(|flag| !flag.load(Ordering::Relaxed)) {
        response.headers_mut().typed_insert(Connection::close());
    }
    context.status.count_response(response.status());
    LoggedBody::wrap(response, line)
}

async fn route_authenticated(
    context: &Arc<Context>,
    peer: Peer,
    request: Request,
    line: &mut Option<Box<LogLine>>,
) -> Result<Response, Refusal> {
    let rights = authenticate(context, &peer, request.headers()).await?;
    if let Some(line) = line {
        line.caller.get_or_insert_with(|| rights.caller.clone());
    }
    let context = Arc::clone(context);
    if request.uri().path().starts_with(routes::PREFIX) {
        Box::pin(api::handle(context, peer, rights, request)).await
    } else {
        dav::handle(context, peer.settings, rights, request).await
    }
}

async fn authenticate(
    context: &Context,
    peer: &Peer,
    headers: &HeaderMap,
) -> Result<Arc<Rights>, Refusal> {
    let policy = &peer.settings.policy;
    match (&peer.identity, &policy.passwords) {
        (Some(identity), _) if identity.is_valid() => Ok(Arc::clone(&identity.rights)),
        (None, Some(passwords)) => {
            let credentials = credentials::basic(headers).ok_or(PasswordError::Missing)?;
            let check = passwords.authenticate(credentials, peer.address.ip(), &context.throttle);
            Ok(policy.rights.of(Box::pin(check).await?))
        }
        _ => Err(Refusal::forbidden("the client certificate has expired")),
    }
}

async fn route_anonymous(
    context: &Arc<Context>,
    peer: &Peer,
    head: Parts,
) -> Result<Response, Refusal> {
    let path = head.uri.path();
    match (peer.listener, context.proofs.http(path)) {
        (ListenerKind::Public | ListenerKind::Challenge, Some(proof)) => Ok(reply::whole(
            StatusCode::OK,
            "application/octet-stream",
            proof,
        )),
        (ListenerKind::Boot, _) if path.starts_with(routes::LINKS) => {
            boot::fetch_link(context, peer, &head).await
        }
        (ListenerKind::Boot | ListenerKind::Public, _) => {
            boot::fetch_public(context, &peer.settings, &head).await
        }
        _ => Err(Refusal::not_found()),
    }
}

fn add_standard_headers(headers: &mut HeaderMap) {
    headers.insert(SERVER, HeaderValue::from_static("davkeep"));
    // A browser must not run what one client uploaded with the next client's certificate.
    headers
        .entry(CONTENT_SECURITY_POLICY)
        .or_insert(HeaderValue::from_static("sandbox"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
}
