//! `/.davkeep/` on the mTLS listener.

mod health;
mod identities;
mod links;
mod restore;
mod test_mode;

use std::sync::Arc;

use davkeep_client::routes;
use http::Method;
use serde::de::DeserializeOwned;

use crate::access::{OwnCertificate, Rights};
use crate::audit::AuditEntry;
use crate::enrolments::Requester;
use crate::http::{LimitedBody, Refusal, Request, Response};
use crate::routes::authentication::refuse_web_pages;
use crate::routes::context::{Context, Peer, Settings, blocking};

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
        return blocking(move || Ok(health::health(&context, &peer.settings, &rights.caller)))
            .await;
    }
    if is_read && path == routes::METRICS {
        return blocking(move || Ok(health::metrics(&context, &peer.settings, &rights.caller)))
            .await;
    }
    let link_id = routes::below(routes::LINKS, path);
    let test_route = routes::below(routes::TEST, path);
    if test_route.is_some() && !peer.settings.config.is_test {
        return Err(Refusal::not_found());
    }
    let Some(id) = link_id
        .or(test_route)
        .or((path == routes::RESTORE).then_some(""))
        .or(routes::below(routes::IDENTITIES, path))
    else {
        return Err(if is_read {
            Refusal::not_found()
        } else {
            Refusal::forbidden("/.davkeep/ is reserved")
        });
    };

    refuse_web_pages(&head.headers)?;
    let is_restore = path == routes::RESTORE;
    let mut body = LimitedBody::xml(body, &peer.settings.config.limits)?;
    let call = ApiCall {
        context,
        rights,
        certificate: peer.identity.and_then(|identity| identity.own.clone()),
        settings: peer.settings,
        audit: peer.audit,
        id: id.trim_start_matches('/').to_owned(),
        query: head.uri.query().unwrap_or_default().to_owned(),
        method: head.method,
        body: body.collect().await?,
    };
    if link_id.is_some() {
        blocking(move || links::handle(&call)).await
    } else if is_restore {
        restore::handle(call).await
    } else if test_route.is_some() {
        test_mode::handle(call).await
    } else {
        identities::handle(call).await
    }
}

/// A request to the API, with its whole body. Its handler runs on a thread that may block.
struct ApiCall {
    context: Arc<Context>,
    settings: Arc<Settings>,
    rights: Arc<Rights>,
    /// The caller's certificate, if it is one of ours.
    certificate: Option<OwnCertificate>,
    audit: AuditEntry,
    method: Method,
    /// The member of the collection that it is about. Empty for the collection itself.
    id: String,
    query: String,
    body: Vec<u8>,
}

impl ApiCall {
    fn requester(&self) -> Requester<'_> {
        Requester {
            rights: &self.rights,
            certificate: self.certificate.as_ref(),
            policy: &self.settings.policy,
        }
    }

    fn parameter(&self, name: &str) -> Option<String> {
        let mut pairs = url::form_urlencoded::parse(self.query.as_bytes());
        pairs.find_map(|(key, value)| (key == name).then(|| value.into_owned()))
    }

    /// `example` is shown to a client whose body cannot be read.
    fn json<T: DeserializeOwned>(&self, example: &str) -> Result<T, Refusal> {
        serde_json::from_slice(&self.body).map_err(|error| {
            Refusal::bad_request(format!("the body must be JSON such as {example}: {error}"))
        })
    }
}
