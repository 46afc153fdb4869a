use std::sync::Arc;

use davkeep_api::routes;
use http::Method;
use http::header::ORIGIN;

use super::call::ApiCall;
use super::{health, links};
use crate::access::Rights;
use crate::http::{LimitedBody, Refusal, Request, Response};
use crate::routes::context::{Context, blocking};
use crate::routes::peer::Peer;

pub(crate) async fn handle(
    context: Arc<Context>,
    peer: Peer,
    rights: Arc<Rights>,
    request: Request,
) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let path = head.uri.path();
    let is_read = matches!(head.method, Method::GET | Method::HEAD);
    if is_read && path == routes::HEALTH {
        return blocking(move || Ok(health::health(&context, &rights.caller))).await;
    }
    if is_read && path == routes::METRICS {
        return blocking(move || Ok(health::metrics(&context))).await;
    }
    let Some(id) = routes::below(routes::LINKS, path) else {
        return Err(if is_read {
            Refusal::not_found()
        } else {
            Refusal::forbidden("/.davkeep/ is reserved")
        });
    };

    // A page on any site can make a browser POST with its client certificate.
    if head.headers.contains_key(ORIGIN) {
        return Err(Refusal::forbidden(
            "links cannot be managed from a web page",
        ));
    }
    let mut body = LimitedBody::xml(body, &peer.settings.config.limits)?;
    let call = ApiCall {
        context,
        rights,
        certificate: peer.identity.and_then(|identity| identity.own.clone()),
        settings: peer.settings,
        id: id.trim_start_matches('/').to_owned(),
        method: head.method,
        body: body.collect().await?,
    };
    blocking(move || links::handle(&call)).await
}
