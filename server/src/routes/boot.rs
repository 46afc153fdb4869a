//! The read-only way into the store, for machines that have no certificate yet.
//!
//! Ignition retries from 500 up, and takes 404 as final. So "not yet" is 503, and every "no" is the same 404.

use std::net::IpAddr;
use std::sync::Arc;

use http::header::{ACCEPT_RANGES, AUTHORIZATION, CACHE_CONTROL, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use crate::http::download;
use crate::http::reply::{Refusal, Response};
use crate::links::table::{Link, hash};
use crate::routes::context::{Settings, Site};
use crate::store::{OpenFile, StorePath};
use davkeep_api::ignition;

pub(crate) const LINKS: &str = "/.davkeep/links";

/// A file in one of the public folders.
pub(crate) async fn public(
    site: &Site,
    settings: &Settings,
    head: &Parts,
) -> Result<Response, Refusal> {
    let path = settings
        .parse_path(head.uri.path())
        .ok()
        .filter(|_| is_read(head) && !StorePath::names_folder(head.uri.path()));
    let path = path
        .filter(|path| {
            settings
                .config
                .boot
                .public
                .iter()
                .any(|folder| folder.0.contains(path))
        })
        .ok_or_else(Refusal::not_found)?;
    let file = match open(site, &path).await {
        // Such as a file that the server may not read, which is nobody's business out here.
        Err(refusal) if !refusal.status.is_server_error() => None,
        opened => opened?,
    };
    download::send(
        &site.store,
        &head.method,
        &head.headers,
        &path,
        file.ok_or_else(Refusal::not_found)?,
    )
    .await
}

/// The file behind a link, for the holder of its token.
pub(crate) async fn fetch(
    site: &Arc<Site>,
    settings: &Settings,
    head: &Parts,
    client: IpAddr,
) -> Result<Response, Refusal> {
    let link = presented(site, head).ok_or_else(Refusal::not_found)?;
    if let Some(reason) = link.why_dead(settings) {
        tracing::warn!({ link = %link.id, path = link.path.to_text(), client = %client, reason }, "link refused, though its token is right");
        return Err(Refusal::not_found());
    }
    let file = open(site, &link.path)
        .await?
        .ok_or_else(|| not_yet("the file is not there yet"))?;
    // No ranges and no conditions: one use is the whole file.
    let mut response = download::send(
        &site.store,
        &head.method,
        &HeaderMap::new(),
        &link.path,
        file,
    )
    .await?;
    response
        .headers_mut()
        .insert(ACCEPT_RANGES, HeaderValue::from_static("none"));
    response
        .headers_mut()
        .insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));

    if head.method == Method::GET {
        let spend = |link: &mut Link| {
            link.uses_left
                .checked_sub(1)
                .map(|left| link.uses_left = left)
                .ok_or_else(Refusal::not_found)
        };
        let shared = Arc::clone(site);
        let link = site
            .store
            .run(move |_| shared.links.change(&link.id, spend))
            .await?;
        tracing::info!({ link = %link.id, path = link.path.to_text(), creator = %link.creator, client = %client, uses_left = link.uses_left }, "link fetched");
    }
    Ok(response)
}

fn presented(site: &Site, head: &Parts) -> Option<Link> {
    let link = site
        .links
        .get(head.uri.path().strip_prefix(LINKS)?.strip_prefix('/')?)?;
    let bearer = head
        .headers
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    let bearer = bearer
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim());
    let token = bearer.or_else(|| {
        head.uri
            .query()?
            .split('&')
            .find_map(|pair| pair.strip_prefix("token="))
    })?;
    (is_read(head) && hash(token.as_bytes()) == link.token_sha256).then_some(link)
}

/// Opens a file that is fit to be served. A broken config makes the machine wait for a good one.
async fn open(site: &Site, path: &StorePath) -> Result<Option<OpenFile>, Refusal> {
    let Some(file) = site
        .store
        .read(path)
        .await?
        .filter(|file| !file.entry.is_folder)
    else {
        return Ok(None);
    };
    if ignition::is_config(path.name()) {
        let opened = file.clone();
        if let Some(reason) = site
            .store
            .run(move |_| ignition::fault(opened.file()))
            .await?
        {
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
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason)
        .with(RETRY_AFTER, HeaderValue::from_static("2"))
}
