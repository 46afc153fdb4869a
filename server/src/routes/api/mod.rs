//! `/.davkeep/` on the mTLS listener.

mod health;
mod hosts;
mod identities;
mod links;
mod restore;
mod test_mode;

use std::sync::Arc;
use std::time::Duration;

use davkeep_client::hosts::HostsQuery;
use davkeep_client::routes::{self, Route, code};
use http::StatusCode;
use http::request::Parts;
use serde::de::DeserializeOwned;

use crate::access::{OwnCertificate, Rights};
use crate::audit::AuditEntry;
use crate::enrolments::Requester;
use crate::http::{LimitedBody, Refusal, Request, Response, prefer};
use crate::routes::authentication::refuse_web_pages;
use crate::routes::context::{Context, ListenerKind, Peer, Settings, blocking};

pub(super) async fn handle(
    context: Arc<Context>,
    peer: Peer,
    rights: Arc<Rights>,
    request: Request,
) -> Result<Response, Refusal> {
    let outcome = dispatch(context, peer, rights, request).await;
    outcome.map_err(|refusal| match refusal.status.as_u16() {
        403 => refusal.coded("forbidden"),
        404 => refusal.coded("not_found"),
        500.. => refusal.coded("server_error"),
        _ => refusal.coded("invalid"),
    })
}

async fn dispatch(
    context: Arc<Context>,
    peer: Peer,
    rights: Arc<Rights>,
    request: Request,
) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let (route, id) = find_route(&head, &peer, &rights)?;
    if !matches!(route, Route::Health | Route::Metrics) {
        refuse_web_pages(&head.headers)?;
    }
    let mut body = LimitedBody::xml(body, &peer.settings.config.limits)?;
    let call = ApiCall {
        context,
        rights,
        certificate: peer.identity.and_then(|identity| identity.own.clone()),
        settings: peer.settings,
        audit: peer.audit,
        id: id.to_owned(),
        query: head.uri.query().unwrap_or_default().to_owned(),
        wait: prefer::wait(&head.headers).unwrap_or_default(),
        body: body.collect().await?,
    };
    let handler: fn(&ApiCall) -> Result<Response, Refusal> = match route {
        Route::ListLinks => links::list,
        Route::CreateLink => links::create,
        Route::Link => links::get,
        Route::ExtendLink => links::extend,
        Route::RevokeLink => links::revoke,
        Route::RearmLink => links::rearm,
        Route::ListIdentities => identities::list,
        Route::Invite => identities::invite,
        Route::Identity => identities::get,
        Route::SetGroups => identities::set_groups,
        Route::SetRecipient => identities::set_recipient,
        Route::AddFault => test_mode::add_fault,
        Route::ClearFaults => test_mode::clear_faults,
        Route::ClearRequests => test_mode::clear_requests,
        Route::Requests => test_mode::requests,
        Route::Health => return health::answer(call, health::health).await,
        Route::Metrics => return health::answer(call, health::metrics).await,
        Route::Report => return hosts::report(call).await,
        Route::Hosts => return hosts::list(call, HostsQuery::default()).await,
        Route::QueryHosts => {
            let query = call.json(r#"{"hosts": ["web1", "group:db"], "paths": ["/shared/a"]}"#)?;
            return hosts::list(call, query).await;
        }
        Route::Copies => return hosts::copies(call).await,
        Route::RevokeIdentity => return identities::revoke(call).await,
        Route::Restore => return restore::restore(call).await,
        Route::Certificate => return test_mode::certificate(call).await,
        Route::Reset => return test_mode::reset(call).await,
    };
    blocking(move || handler(&call)).await
}

fn find_route<'a>(
    head: &'a Parts,
    peer: &Peer,
    rights: &Rights,
) -> Result<(Route, &'a str), Refusal> {
    let path = head.uri.path();
    let is_of_test_mode = routes::below(routes::TEST, path).is_some();
    if is_of_test_mode && !peer.settings.config.is_test {
        let reason = "this route needs a server that was started with --test";
        return Err(Refusal::new(StatusCode::NOT_FOUND, reason));
    }
    let is_local = peer.listener == ListenerKind::Local;
    let found = Route::find(&head.method, path);
    if is_local
        && !is_of_test_mode
        && !matches!(found, Ok((Route::Health | Route::Metrics, _)) | Err(_))
    {
        return Err(Refusal::forbidden(
            "the local login has rights over files only; this call needs a certificate",
        ));
    }
    if is_of_test_mode && !rights.caller.is_admin() && !is_local {
        return Err(Refusal::forbidden(
            "only admin may use the routes of test mode",
        ));
    }
    found.map_err(|allowed| match allowed.join(", ") {
        methods if !allowed.is_empty() => {
            Refusal::method_not_allowed(format!("use {methods}"), &methods)
        }
        _ if is_of_test_mode || head.method.is_safe() => Refusal::not_found(),
        _ => Refusal::forbidden("/.davkeep/ is reserved"),
    })
}

/// A request to the API, with its whole body. A handler that is not `async` may block.
struct ApiCall {
    context: Arc<Context>,
    settings: Arc<Settings>,
    rights: Arc<Rights>,
    /// The caller's certificate, if it is one of ours.
    certificate: Option<OwnCertificate>,
    audit: AuditEntry,
    /// The member of the collection that it is about. Empty for the collection itself.
    id: String,
    query: String,
    /// How long it may be held.
    wait: Duration,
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

    /// The caller's own, if it is an enrolled host.
    fn enrolment(&self) -> Option<&str> {
        self.certificate.as_ref()?.enrolment.as_deref()
    }

    fn boot_url(&self) -> Result<&str, Refusal> {
        self.context.boot_url.as_deref().ok_or_else(|| {
            let reason = "this server has no boot listener; start it with --boot-listen";
            Refusal::new(StatusCode::CONFLICT, reason).coded(code::NO_BOOT_LISTENER)
        })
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
