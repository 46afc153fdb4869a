//! Read-only access for machines that have no certificate yet.
//!
//! Ignition retries after a status of 500 or more, and takes 404 as final. So "not yet" is 503,
//! and every "no" is the same 404.

use std::sync::Arc;
use std::time::Duration;

use davkeep_client::network::Mac;
use davkeep_client::routes;
use davkeep_ignition as ignition;
use headers::{AcceptRanges, CacheControl, HeaderMapExt, RetryAfter};
use http::request::Parts;
use http::{HeaderMap, Method, StatusCode};

use super::audited;
use super::context::{Context, Peer, Settings, blocking};
use crate::access::token;
use crate::audit::Subject;
use crate::http::{Refusal, Response, credentials, download, reply};
use crate::links::Link;
use crate::store::{OpenFile, StorePath};

const RETRY_AFTER: Duration = Duration::from_secs(2);

/// A file in one of the public folders.
pub(super) async fn fetch_public(
    context: &Context,
    peer: &Peer,
    head: &Parts,
) -> Result<Response, Refusal> {
    let path = public_path(&peer.settings, head).ok_or_else(Refusal::not_found)?;
    let file = match open(context, &path).await {
        Ok(Some(file)) => file,
        Err(refusal) if refusal.status.is_server_error() => return Err(refusal),
        // An anonymous client is not told that a file exists but cannot be read.
        _ => return Err(Refusal::not_found()),
    };
    let store = context.files.store();
    let response = download::send(store, &head.method, &head.headers, &path, file).await?;
    audited::record_download(&peer.audit, &head.method, response)
}

/// The file behind a link, for the holder of its token.
pub(super) async fn fetch_link(
    context: &Arc<Context>,
    peer: &Peer,
    head: &Parts,
) -> Result<Response, Refusal> {
    let client = peer.address.ip();
    let id = routes::below(routes::LINKS, head.uri.path()).unwrap_or_default();
    let link = context.links.get(id).ok_or_else(Refusal::not_found)?;
    peer.audit
        .describe(Subject::new("link_fetch").at(&link.path).named(id));
    let token = credentials::bearer(&head.headers).or_else(|| token_in_query(head));
    let Some(token) = token.filter(|token| is_read(head) && link.has_token(token)) else {
        return Err(refuse(peer));
    };
    peer.audit.set_claimed_caller(|| format!("link:{id}"), None);
    let mac = link.mac.map(tracing::field::display);
    if let Some(reason) = why_refused(context, peer, &link) {
        tracing::warn!(
            { link = %link.id, path = link.path.to_text(), client = %client, mac, reason },
            "link refused, though its token is right"
        );
        return Err(refuse(peer));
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
        peer.audit.begin()?;
        let context = Arc::clone(context);
        let link = blocking(move || Ok(context.links.spend(&link.id, &token)?)).await?;
        tracing::info!(
            {
                link = %link.id,
                path = link.path.to_text(),
                creator = %link.creator,
                client = %client,
                mac,
                uses_left = link.uses_left,
            },
            "link fetched"
        );
    }
    Ok(response)
}

/// The pointer of the open link for a MAC. Each GET gets a token of its own.
pub(super) async fn fetch_pointer(
    context: &Arc<Context>,
    peer: &Peer,
    head: &Parts,
) -> Result<Response, Refusal> {
    let client = peer.address.ip();
    let (Some(mac), Some(boot_url)) = (requested_mac(head), &context.boot_url) else {
        return Err(Refusal::not_found());
    };
    let links = context.links.of_mac(mac);
    let open = links
        .iter()
        .find(|link| why_refused(context, peer, link).is_none());
    let Some(link) = open else {
        let reason = links
            .first()
            .and_then(|link| why_refused(context, peer, link));
        let reason = reason.unwrap_or("this MAC has no link");
        tracing::warn!({ %mac, %client, reason }, "pointer refused");
        peer.audit
            .describe(Subject::new("pointer_fetch").named(mac));
        return Err(refuse(peer));
    };
    let token = token::generate();
    let ca = peer.settings.pointer_ca.as_deref();
    let pointer = ignition::pointer(&link.url(boot_url), Some(&token), ca);
    if head.method == Method::GET {
        peer.audit
            .describe(Subject::new("pointer_fetch").at(&link.path).named(mac));
        // A pointer spends nothing, so anyone in `from` can fetch it without end.
        peer.audit.record_read(StatusCode::OK.as_u16())?;
        let context = Arc::clone(context);
        let id = link.id.clone();
        blocking(move || Ok(context.links.add_token(&id, &token)?)).await?;
        tracing::info!({ link = %link.id, %mac, %client }, "pointer fetched");
    }
    let mut response = reply::whole(StatusCode::OK, ignition::MEDIA_TYPE, pointer);
    let no_store = CacheControl::new().with_no_store();
    response.headers_mut().typed_insert(no_store);
    Ok(response)
}

fn requested_mac(head: &Parts) -> Option<Mac> {
    let name = routes::below(routes::POINTERS, head.uri.path())?.strip_suffix(".ign")?;
    let text = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
    text.parse().ok().filter(|_| is_read(head))
}

fn why_refused(context: &Context, peer: &Peer, link: &Link) -> Option<&'static str> {
    let reason = link.why_ended(&peer.settings.policy, &context.enrolments);
    let is_outside = !link.admits(peer.address.ip());
    reason.or(is_outside.then_some("the client's address is not in the link's from"))
}

/// The path of the request, if it may name a file in a public folder.
fn public_path(settings: &Settings, head: &Parts) -> Option<StorePath> {
    if !is_read(head) || StorePath::names_folder(head.uri.path()) {
        return None;
    }
    let path = settings.parse_path(head.uri.path()).ok()?;
    let is_public = settings.config.boot.public.cover(&path);
    is_public.then_some(path)
}

/// The client gets the same 404 as for anything else, but this goes on record.
fn refuse(peer: &Peer) -> Refusal {
    peer.audit.finish(StatusCode::NOT_FOUND.as_u16(), true);
    Refusal::not_found()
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
    if ignition::is_config(path.name()) && !context.good_configs.contains(&file) {
        let config = file.clone();
        if let Err(reason) = blocking(move || Ok(ignition::check_file(config.file()?)?)).await? {
            tracing::warn!("{path} is not served, because {reason}");
            return Err(not_yet("the file is not an Ignition config yet"));
        }
        context.good_configs.insert(&file);
    }
    Ok(Some(file))
}

fn is_read(head: &Parts) -> bool {
    matches!(head.method, Method::GET | Method::HEAD)
}

fn not_yet(reason: &'static str) -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason).with(RetryAfter::delay(RETRY_AFTER))
}
