//! Read-only access for machines that have no certificate yet.
//!
//! Ignition retries after a status of 500 or more, and takes 404 as final. So "not yet" is 503,
//! and every "no" is the same 404.

use std::sync::Arc;
use std::time::Duration;

use davkeep_api::{ignition, routes};
use headers::{AcceptRanges, CacheControl, HeaderMapExt, RetryAfter};
use http::request::Parts;
use http::{HeaderMap, Method, StatusCode};

use super::context::{Context, Settings, blocking};
use super::peer::Peer;
use crate::http::{Refusal, Response, credentials, download};
use crate::links::Link;
use crate::store::{OpenFile, StorePath};

const RETRY_AFTER: Duration = Duration::from_secs(2);

/// A file in one of the public folders.
pub(super) async fn fetch_public(
    context: &Context,
    settings: &Settings,
    head: &Parts,
) -> Result<Response, Refusal> {
    let path = public_path(settings, head).ok_or_else(Refusal::not_found)?;
    let file = match open(context, &path).await {
        Ok(Some(file)) => file,
        Err(refusal) if refusal.status.is_server_error() => return Err(refusal),
        // An anonymous client is not told that a file exists but cannot be read.
        _ => return Err(Refusal::not_found()),
    };
    let store = context.files.store();
    download::send(store, &head.method, &head.headers, &path, file).await
}

/// The file behind a link, for the holder of its token.
pub(super) async fn fetch_link(
    context: &Arc<Context>,
    peer: &Peer,
    head: &Parts,
) -> Result<Response, Refusal> {
    let client = peer.address.ip();
    let link = requested_link(context, head).ok_or_else(Refusal::not_found)?;
    if let Some(reason) = link.why_dead(&peer.settings.policy, &context.enrolments) {
        tracing::warn!(
            { link = %link.id, path = link.path.to_text(), client = %client, reason },
            "link refused, though its token is right"
        );
        return Err(Refusal::not_found());
    }
    let Some(file) = open(context, &link.path).await? else {
        return Err(not_yet("the file is not there yet"));
    };
    // One use is the whole file, so ranges and conditions are ignored.
    let no_headers = HeaderMap::new();
    let store = context.files.store();
    let mut response = download::send(store, &head.method, &no_headers, &link.path, file).await?;
    let headers = response.headers_mut();
    headers.typed_insert(AcceptRanges::none());
    headers.typed_insert(CacheControl::new().with_no_store());

    if head.method == Method::GET {
        let context = Arc::clone(context);
        let link = blocking(move || Ok(context.links.spend(&link.id)?)).await?;
        tracing::info!(
            {
                link = %link.id,
                path = link.path.to_text(),
                creator = %link.creator,
                client = %client,
                uses_left = link.uses_left,
            },
            "link fetched"
        );
    }
    Ok(response)
}

/// The path of the request, if it may name a file in a public folder.
fn public_path(settings: &Settings, head: &Parts) -> Option<StorePath> {
    if !is_read(head) || StorePath::names_folder(head.uri.path()) {
        return None;
    }
    let path = settings.parse_path(head.uri.path()).ok()?;
    let mut folders = settings.config.boot.public.iter();
    let is_public = folders.any(|folder| folder.0.contains(&path));
    is_public.then_some(path)
}

/// The link that the request names, if the request has its token.
fn requested_link(context: &Context, head: &Parts) -> Option<Link> {
    let id = routes::below(routes::LINKS, head.uri.path())?;
    let link = context.links.get(id)?;
    let token = credentials::bearer(&head.headers).or_else(|| token_in_query(head))?;
    (is_read(head) && link.has_token(&token)).then_some(link)
}

fn token_in_query(head: &Parts) -> Option<String> {
    let mut pairs = head.uri.query()?.split('&');
    let token = pairs.find_map(|pair| pair.strip_prefix("token="))?;
    Some(token.to_owned())
}

/// Opens a file that is fit to be served. A broken config makes the machine wait for a good one.
async fn open(context: &Context, path: &StorePath) -> Result<Option<OpenFile>, Refusal> {
    let file = match context.files.store().read(path).await? {
        Some(file) if !file.entry.is_folder => file,
        _ => return Ok(None),
    };
    if ignition::is_config(path.name()) {
        let config = file.clone();
        if let Some(reason) = blocking(move || Ok(ignition::fault(config.file())?)).await? {
            tracing::warn!("{path} is not served, because {reason}");
            return Err(not_yet("the file is not an Ignition config yet"));
        }
    }
    Ok(Some(file))
}

fn is_read(head: &Parts) -> bool {
    matches!(head.method, Method::GET | Method::HEAD)
}

fn not_yet(reason: &'static str) -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason).with(RetryAfter::delay(RETRY_AFTER))
}
