//! From a request on a connection to its response.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::header::{CONNECTION, CONTENT_SECURITY_POLICY, SERVER, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderValue, StatusCode, Version};
use http_body::Body;
use hyper::body::Incoming;

use super::{api, boot, dav};
use crate::access::{Identity, Rights};
use crate::http::access_log::{Line, LoggedBody};
use crate::http::body::RequestBody;
use crate::http::reply::{self, Refusal, Request, Response};
use crate::net::listeners::Door;
use crate::routes::context::{Settings, Site};
use crate::routes::status::Status;

/// A connection's peer, under the settings of the moment.
#[derive(Clone)]
pub(crate) struct Visitor {
    pub(crate) door: Door,
    pub(crate) address: SocketAddr,
    pub(crate) settings: Arc<Settings>,
    /// `None` without a client certificate.
    pub(crate) identity: Option<Arc<Identity>>,
}

pub(crate) async fn respond(
    site: Arc<Site>,
    visitor: Visitor,
    request: http::Request<Incoming>,
) -> http::Response<LoggedBody> {
    let was_read = (request.version() <= Version::HTTP_11 && !request.body().is_end_stream())
        .then(Arc::<AtomicBool>::default);
    let request = request.map(|incoming| RequestBody {
        incoming,
        was_read: was_read.clone(),
    });
    let mut line = Line::begin(visitor.address.ip(), &request);
    if let Some((line, identity)) = line.as_mut().zip(visitor.identity.as_ref()) {
        line.caller = Some(identity.rights.caller.clone());
        line.serial = Some(identity.serial.clone());
    }
    let outcome = match visitor.door {
        Door::Dav => match authenticate(&site, &visitor, request.headers()).await {
            Ok(rights) => {
                if let Some(line) = &mut line {
                    line.caller.get_or_insert_with(|| rights.caller.clone());
                }
                route(Arc::clone(&site), visitor, rights, request).await
            }
            Err(refusal) => Err(refusal),
        },
        _ => Box::pin(route_stranger(&site, &visitor, request.into_parts().0)).await,
    };
    let mut response = outcome.unwrap_or_else(Response::from);

    let headers = response.headers_mut();
    headers.insert(SERVER, HeaderValue::from_static("davkeep"));
    // Whatever a client has uploaded, a browser must not run it with the next client's certificate.
    headers
        .entry(CONTENT_SECURITY_POLICY)
        .or_insert(HeaderValue::from_static("sandbox"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));

    // The rest of the body would be taken for the next request, so hyper hangs up. The client must know not to send one.
    if was_read.is_some_and(|flag| !flag.load(Ordering::Relaxed)) {
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
    }

    site.status.count_response(response.status());
    LoggedBody::wrap(response, line)
}

async fn authenticate(
    site: &Site,
    visitor: &Visitor,
    headers: &http::HeaderMap,
) -> Result<Arc<Rights>, Refusal> {
    match (&visitor.identity, &visitor.settings.passwords) {
        (Some(identity), _) if identity.is_valid() => Ok(Arc::clone(&identity.rights)),
        (None, Some(passwords)) => {
            let caller =
                Box::pin(passwords.authenticate(headers, visitor.address.ip(), &site.throttle))
                    .await?;
            Ok(visitor.settings.config.allow.rights(caller))
        }
        _ => Err(Refusal::forbidden("the client certificate has expired")),
    }
}

async fn route(
    site: Arc<Site>,
    visitor: Visitor,
    rights: Arc<Rights>,
    request: Request,
) -> Result<Response, Refusal> {
    let Some(own) = request.uri().path().strip_prefix("/.davkeep/") else {
        return dav::handle(site, visitor.settings, rights, request).await;
    };
    match (own, request.method().as_str()) {
        ("health", "GET" | "HEAD") => {
            Ok(current_status(&site).await.health(rights.caller.is_admin()))
        }
        ("metrics", "GET" | "HEAD") => {
            Ok(current_status(&site).await.metrics(site.connections.len()))
        }
        _ if own == "links" || own.starts_with("links/") => {
            let certificate = visitor.identity.and_then(|identity| identity.own.clone());
            Box::pin(
                api::links::Api {
                    site,
                    settings: visitor.settings,
                    rights,
                    certificate,
                }
                .handle(request),
            )
            .await
        }
        (_, "GET" | "HEAD") => Err(Refusal::not_found()),
        _ => Err(Refusal::forbidden("/.davkeep/ is reserved")),
    }
}

async fn current_status(site: &Arc<Site>) -> &Status {
    let shared = Arc::clone(site);
    let _ = tokio::task::spawn_blocking(move || shared.check_disks()).await;
    &site.status
}

async fn route_stranger(
    site: &Arc<Site>,
    visitor: &Visitor,
    head: Parts,
) -> Result<Response, Refusal> {
    match (visitor.door, site.proofs.http(head.uri.path())) {
        (Door::Public | Door::Challenge, Some(proof)) => Ok(reply::whole(
            StatusCode::OK,
            "application/octet-stream",
            proof,
        )),
        (Door::Boot, _) if head.uri.path().starts_with(boot::LINKS) => {
            boot::fetch(site, &visitor.settings, &head, visitor.address.ip()).await
        }
        (Door::Boot | Door::Public, _) => boot::public(site, &visitor.settings, &head).await,
        _ => Err(Refusal::not_found()),
    }
}
