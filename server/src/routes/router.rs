//! Takes a request from a connection, authenticates it, and chooses its route.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use davkeep_client::routes;
use headers::{Connection, HeaderMapExt};
use http::header::{CONTENT_SECURITY_POLICY, SERVER, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, StatusCode, Version};
use http_body::Body;
use http_body_util::Either;
use hyper::body::Incoming;

use super::authentication::authenticate;
use super::context::{Context, ListenerKind, Peer};
use super::intercepted::{self, HangUp};
use super::{api, audited, boot, dav, est, folder_state, held, local};
use crate::access::{Caller, Rights};
use crate::http::{LogLine, LoggedBody, Refusal, Request, RequestBody, Response, reply};

pub(crate) async fn respond(
    context: Arc<Context>,
    peer: Peer,
    request: http::Request<Incoming>,
) -> Result<http::Response<LoggedBody>, HangUp> {
    if let Some(interceptor) = &context.interceptor
        && routes::below(routes::TEST, request.uri().path()).is_none()
    {
        let intercepted = intercepted::respond(interceptor, &context, peer, request);
        return Box::pin(interceptor.until_reset(intercepted))
            .await
            .unwrap_or(Err(HangUp));
    }
    let (head, incoming) = request.into_parts();
    let mut log = RequestLog::new(&peer, &head);
    let has_http1_body = head.version <= Version::HTTP_11 && !incoming.is_end_stream();
    let was_read = has_http1_body.then(Arc::<AtomicBool>::default);
    let body = RequestBody {
        source: Either::Left(incoming),
        was_read: was_read.clone(),
    };
    let request = Request::from_parts(head, body);
    let mut response = route(&context, peer, request, &mut log).await;
    // An unread body would be taken for the next request, so hyper closes the connection.
    // The client must know not to send another request on it.
    if was_read.is_some_and(|flag| !flag.load(Ordering::Relaxed)) {
        response.headers_mut().typed_insert(Connection::close());
    }
    Ok(log.finish(&context, response))
}

/// What is known about a request, for the log and the record.
pub(super) struct RequestLog {
    line: Option<Box<LogLine>>,
    rights: Option<Arc<Rights>>,
}

pub(super) async fn route(
    context: &Arc<Context>,
    mut peer: Peer,
    request: Request,
    log: &mut RequestLog,
) -> Response {
    audited::begin(context, &mut peer, &request);
    let audit = peer.audit.clone();
    let is_read_only = audited::is_read_only(request.method());
    let listener = peer.listener;
    let outcome = match listener {
        ListenerKind::Dav | ListenerKind::Local => {
            route_authenticated(context, peer, request, log).await
        }
        _ => Box::pin(route_anonymous(context, &peer, request)).await,
    };
    let mut response = outcome.unwrap_or_else(Response::from);
    if listener == ListenerKind::Local {
        local::forbid_embedding(response.headers_mut());
    }
    audited::finish(&audit, is_read_only, response.status());
    response
}

impl RequestLog {
    pub(super) fn new(peer: &Peer, head: &Parts) -> Self {
        let mut line = LogLine::begin(peer.address.ip(), head);
        if let (Some(line), Some(identity)) = (&mut line, &peer.identity) {
            line.caller = Some(identity.rights.caller.clone());
            line.serial = Some(identity.serial.clone());
        }
        let rights = peer.identity.as_ref().map(|it| Arc::clone(&it.rights));
        Self { line, rights }
    }

    pub(super) fn caller(&self) -> Option<&Caller> {
        self.rights.as_ref().map(|rights| &rights.caller)
    }

    pub(super) fn finish(
        self,
        context: &Context,
        mut response: Response,
    ) -> http::Response<LoggedBody> {
        add_standard_headers(response.headers_mut());
        context.status.count_response(response.status());
        LoggedBody::wrap(response, self.line)
    }
}

async fn route_authenticated(
    context: &Arc<Context>,
    peer: Peer,
    request: Request,
    log: &mut RequestLog,
) -> Result<Response, Refusal> {
    if peer.listener == ListenerKind::Local {
        local::check_origin(&request)?;
    }
    let rights = authenticate(context, &peer, request.headers()).await?;
    if peer.identity.is_none() {
        peer.audit.set_caller(&rights.caller, None);
    }
    log.rights.get_or_insert_with(|| Arc::clone(&rights));
    if let Some(line) = &mut log.line {
        line.caller.get_or_insert_with(|| rights.caller.clone());
    }
    let context = Arc::clone(context);
    if request.uri().path().starts_with(routes::PREFIX) {
        Box::pin(api::handle(context, peer, rights, request)).await
    } else if est::is_renewal(&request) {
        Box::pin(est::handle_renewal(context, peer, request)).await
    } else if folder_state::is_requested(&request) {
        Box::pin(folder_state::handle(context, peer, rights, request)).await
    } else if let Some(wait) = held::requested_wait(&request) {
        Box::pin(held::handle(context, peer, rights, request, wait)).await
    } else {
        dav::handle(context, peer, rights, request).await
    }
}

async fn route_anonymous(
    context: &Arc<Context>,
    peer: &Peer,
    request: Request,
) -> Result<Response, Refusal> {
    if peer.listener == ListenerKind::Boot && est::is_enrolment(&request) {
        return est::handle_enrolment(context, peer, request).await;
    }
    let (head, _) = request.into_parts();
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
        (ListenerKind::Public, _) if path.starts_with(routes::POINTERS) => {
            boot::fetch_pointer(context, peer, &head).await
        }
        (ListenerKind::Boot | ListenerKind::Public, _) => {
            boot::fetch_public(context, peer, &head).await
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
