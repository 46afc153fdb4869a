//! Who gets in through the local listener, which has no TLS.
//!
//! The password keeps other users of the machine out. But a browser sends it by itself, also for
//! the requests of other sites' pages, so those are refused before it is looked at.

use std::sync::Arc;

use http::header::{HOST, ORIGIN, X_FRAME_OPTIONS};
use http::{HeaderMap, HeaderValue, Method, Request};
use sha2::{Digest, Sha256};
use url::Url;

use super::context::Context;
use crate::access::{Caller, PasswordError, Rights};
use crate::http::{Refusal, credentials};

const REALM: &str = "local";

/// `None` if the request will be refused.
pub(super) fn caller<B>(context: &Context, request: &Request<B>) -> Option<Caller> {
    check_origin(request).ok()?;
    let rights = authenticate(context, request.headers()).ok()?;
    Some(rights.caller.clone())
}

pub(super) fn check_origin<B>(request: &Request<B>) -> Result<(), Refusal> {
    let headers = request.headers();
    let text = |name: &str| Some(headers.get(name)?.to_str().unwrap_or_default());
    // A site can point its own name at 127.0.0.1.
    let authority = request
        .uri()
        .authority()
        .map(|authority| authority.as_str());
    if !text(HOST.as_str())
        .into_iter()
        .chain(authority)
        .all(names_loopback)
    {
        let reason = "the local listener answers only to localhost, 127.0.0.1 and [::1]";
        return Err(Refusal::forbidden(reason));
    }
    // A link may lead here, since the page that had it cannot read what the browser then shows.
    let follows_link = request.method() == Method::GET
        && text("sec-fetch-mode") == Some("navigate")
        && text("sec-fetch-dest") == Some("document");
    let is_from_elsewhere = !matches!(text("sec-fetch-site"), None | Some("same-origin" | "none"));
    let own_origin = text(HOST.as_str()).map(|host| format!("http://{host}"));
    let has_other_origin =
        text(ORIGIN.as_str()).is_some_and(|it| Some(it) != own_origin.as_deref());
    if has_other_origin || (is_from_elsewhere && !follows_link) {
        return Err(Refusal::forbidden(
            "the local listener does not serve the pages of other origins",
        ));
    }
    Ok(())
}

pub(super) fn authenticate(context: &Context, headers: &HeaderMap) -> Result<Arc<Rights>, Refusal> {
    let login = context
        .local_login
        .as_ref()
        .ok_or_else(Refusal::not_found)?;
    let given = credentials::basic(headers).ok_or(PasswordError::MissingLogin)?;
    // The time that it takes to compare two digests tells nothing about the password.
    if given.name != login.name
        || Sha256::digest(&given.password) != Sha256::digest(&login.password)
    {
        return Err(PasswordError::Wrong.into());
    }
    let caller = Caller {
        realm: REALM.to_owned(),
        name: given.name,
    };
    Ok(Arc::new(Rights::over_all_files(caller)))
}

/// For browsers that do not say where a request comes from.
pub(super) fn forbid_embedding(headers: &mut HeaderMap) {
    let same_origin = HeaderValue::from_static("same-origin");
    headers.insert("cross-origin-resource-policy", same_origin);
    headers.insert(X_FRAME_OPTIONS, HeaderValue::from_static("DENY"));
}

fn names_loopback(authority: &str) -> bool {
    Url::parse(&format!("http://{authority}")).is_ok_and(|url| davkeep_client::is_loopback(&url))
}
