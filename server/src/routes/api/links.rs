//! `/.davkeep/links`: makes, lists, extends, rearms and revokes boot links.

use std::time::{Duration, SystemTime};

use davkeep_client::links::{self as json, LinkRequest, LinkStatus, NewLink, RevokeRequest};
use davkeep_client::network::Mac;
use davkeep_ignition as ignition;
use http::StatusCode;

use super::ApiCall;
use crate::access::token;
use crate::audit::Subject;
use crate::http::{Refusal, Response, reply};
use crate::links::{Link, LinkError};
use crate::store::StorePath;

const DEFAULT_TTL: Duration = Duration::from_secs(3600);
const EXAMPLE: &str = r#"{"path": "/a.ign", "ttl": "1h", "uses": 1}"#;

pub(super) fn get(call: &ApiCall) -> Result<Response, Refusal> {
    Ok(reply::json(StatusCode::OK, &describe(call, &find(call)?)))
}

pub(super) fn create(call: &ApiCall) -> Result<Response, Refusal> {
    let request: LinkRequest = call.json(EXAMPLE)?;
    let url_path = StorePath::from_text(&request.path)?.to_string();
    let path = call.settings.parse_path(&url_path)?;
    let id = hex::encode(rand::random::<[u8; 12]>());
    call.audit
        .describe(Subject::new("link_create").at(&path).named(&id));
    call.rights.require_write(&path)?;
    let boot_url = call.boot_url()?;
    check_mac(call, &request)?;
    let entry = call.context.files.store().entry(&path)?;
    if entry.is_some_and(|entry| entry.is_folder) {
        let reason = "a link names one file, and that path is a folder";
        return Err(Refusal::bad_request(reason));
    }
    let uses_left = request.uses.unwrap_or(1);
    if uses_left == 0 {
        return Err(Refusal::bad_request("uses must be 1 or more"));
    }

    let token = token::generate();
    let created = SystemTime::now();
    let link = Link {
        id,
        path,
        creator: call.rights.caller.clone(),
        certificate: call.certificate.clone(),
        token_sha256: token::hash(&token),
        uses_left,
        created,
        expires: created + ttl(call, &request)?,
        mac: request.mac,
        from: request.from,
        uses: Some(uses_left),
        is_rearmed: false,
        later_tokens_sha256: Vec::new(),
    };
    call.audit.begin()?;
    let limit = call.settings.config.limits.links_per_caller;
    // Someone else's link to another file is more likely a mistake than a predecessor.
    let may_replace = |open: &Link| open.creator == link.creator || open.path == link.path;
    let why_ended = |link: &Link| why_ended(call, link);
    let links = &call.context.links;
    links.add(link.clone(), limit, &why_ended, may_replace)?;
    let mac = link.mac.map(tracing::field::display);
    tracing::info!(
        { link = %link.id, path = link.path.to_text(), creator = %link.creator, mac },
        "link made"
    );
    let created = with_token(call, boot_url, &link, token, request.in_url);
    Ok(reply::json(StatusCode::CREATED, &created))
}

fn check_mac(call: &ApiCall, request: &LinkRequest) -> Result<(), Refusal> {
    let Some(mac) = request.mac else {
        return Ok(());
    };
    require_mac(call, mac)?;
    if request.from.is_none() {
        let reason = "mac needs from, the network of the machine, because anyone can claim a MAC";
        return Err(Refusal::bad_request(reason));
    }
    if call.settings.config.boot.http_listen.is_none() {
        let reason = "a machine fetches its pointer over plain HTTP; set http_listen in [boot]";
        return Err(Refusal::new(StatusCode::CONFLICT, reason).coded("no_http_listener"));
    }
    Ok(())
}

fn require_mac(call: &ApiCall, mac: Mac) -> Result<(), Refusal> {
    let permitted = call.rights.require_mac(mac);
    permitted.map_err(|error| Refusal::forbidden(error.to_string()))
}

pub(super) fn rearm(call: &ApiCall) -> Result<Response, Refusal> {
    call.audit.begin_with(about("link_rearm", &find(call)?))?;
    let boot_url = call.boot_url()?;
    let longest = call.settings.config.boot.max_link_ttl;
    let token = token::generate();
    let why_ended = |link: &Link| why_ended(call, link);
    let link = call.context.links.edit(&call.id, &why_ended, |link| {
        if link.is_past_rearming() {
            return Err(LinkError::NotFound);
        }
        link.rearm(longest.unwrap_or(Duration::MAX));
        link.add_token(&token);
        // The new token must end with the rights of whoever got it. And a reinstall may come long
        // after the creator's first certificate has ended.
        let caller = &call.rights.caller;
        if link.creator == *caller || !caller.is_admin() {
            link.creator = caller.clone();
            link.certificate = call.certificate.clone();
        }
        why_ended(link).map_or(Ok(()), |reason| Err(LinkError::Ended(reason)))
    })?;
    let mac = link.mac.map(tracing::field::display);
    tracing::info!({ link = %link.id, by = %call.rights.caller, mac }, "link rearmed");
    let rearmed = with_token(call, boot_url, &link, token, false);
    Ok(reply::json(StatusCode::OK, &rearmed))
}

fn with_token(call: &ApiCall, boot_url: &str, link: &Link, token: String, in_url: bool) -> NewLink {
    let mut url = link.url(boot_url);
    let mut header_token = Some(token.as_str());
    if in_url {
        url += &format!("?token={token}");
        header_token = None;
    }
    let pointer = ignition::pointer(&url, header_token, call.settings.pointer_ca.as_deref());
    let mut warnings = Vec::new();
    if link.uses_left == 1 && has_kernel_arguments(call, &link.path) {
        warnings.push(
            "the config has kernelArguments, so Fedora CoreOS reboots and fetches it again; \
             give the link uses = 2, or --uses 2"
                .to_owned(),
        );
    }
    let link = json::Link {
        url: Some(url),
        ..describe(call, link)
    };
    NewLink {
        link,
        token,
        pointer,
        warnings,
    }
}

fn has_kernel_arguments(call: &ApiCall, path: &StorePath) -> bool {
    let check = || ignition::check_file(&call.context.files.store().open_file(path)?);
    ignition::is_config(path.name()) && matches!(check(), Ok(Ok(it)) if it.has_kernel_arguments)
}

pub(super) fn list(call: &ApiCall) -> Result<Response, Refusal> {
    let mut links = call.context.links.all();
    links.retain(|link| may_manage(call, link) && !link.is_past_rearming());
    links.sort_by_key(|link| link.created);
    let links: Vec<json::Link> = links.iter().map(|link| describe(call, link)).collect();
    Ok(reply::json(StatusCode::OK, &links))
}

/// The new `ttl` counts from now. The link's whole life stays within `max_link_ttl`.
pub(super) fn extend(call: &ApiCall) -> Result<Response, Refusal> {
    let mut expires = SystemTime::now() + ttl(call, &call.json(EXAMPLE)?)?;
    let link = find(call)?;
    call.rights.require_write(&link.path)?;
    call.audit.begin_with(about("link_extend", &link))?;
    if let Some(longest) = call.settings.config.boot.max_link_ttl {
        expires = expires.min(link.created + longest);
    }
    let why_ended = |link: &Link| why_ended(call, link);
    let link = call.context.links.edit(&link.id, &why_ended, |link| {
        // Only a rearm, which ends the old tokens, opens an expired link again.
        if link.has_expired() {
            return Err(LinkError::NotFound);
        }
        link.expires = expires;
        Ok(())
    })?;
    Ok(reply::json(StatusCode::OK, &describe(call, &link)))
}

/// Whoever has the token may revoke the link, because they could also use it up.
pub(super) fn revoke(call: &ApiCall) -> Result<Response, Refusal> {
    let request: RevokeRequest = serde_json::from_slice(&call.body).unwrap_or_default();
    let link = call.context.links.get(&call.id);
    let link = link.ok_or_else(Refusal::not_found)?;
    let has_token = request
        .token
        .is_some_and(|token| link.was_made_with(&token) || link.has_token(&token));
    if !has_token && !may_manage(call, &link) {
        return Err(Refusal::not_found());
    }
    call.audit
        .begin_with(about("link_revoke", &link).allow_unrecorded())?;
    call.context.links.remove(&link.id)?;
    tracing::info!({ link = %link.id, by = %call.rights.caller }, "link revoked");
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

/// A link that the caller may not manage is reported as missing.
fn find(call: &ApiCall) -> Result<Link, Refusal> {
    match call.context.links.get(&call.id) {
        Some(link) if may_manage(call, &link) => Ok(link),
        _ => Err(Refusal::not_found()),
    }
}

/// Its creator may, and so may whoever could make the same link.
fn may_manage(call: &ApiCall, link: &Link) -> bool {
    let rights = &call.rights;
    let has_mac = link.mac.is_none_or(|mac| rights.require_mac(mac).is_ok());
    link.creator == rights.caller || (rights.may_write(&link.path) && has_mac)
}

fn ttl(call: &ApiCall, request: &LinkRequest) -> Result<Duration, Refusal> {
    let longest = call.settings.config.boot.max_link_ttl;
    let longest = longest.unwrap_or(Duration::MAX);
    let Some(text) = &request.ttl else {
        return Ok(DEFAULT_TTL.min(longest));
    };
    let ttl = davkeep_client::duration(text).map_err(Refusal::bad_request)?;
    if ttl > longest {
        let longest = humantime::format_duration(longest);
        let reason = format!("a link may live at most {longest} here");
        return Err(Refusal::bad_request(reason));
    }
    Ok(ttl)
}

fn describe(call: &ApiCall, link: &Link) -> json::Link {
    let reason = why_ended(call, link);
    let boot_url = call.context.boot_url.as_ref();
    json::Link {
        id: link.id.clone(),
        url: boot_url.map(|boot_url| link.url(boot_url)),
        path: format!("/{}", String::from_utf8_lossy(link.path.as_bytes())),
        creator: link.creator.to_string(),
        uses: link.uses_left,
        status: match reason {
            Some(_) => LinkStatus::Dead,
            None => LinkStatus::Live,
        },
        reason: reason.map(str::to_owned),
        expires: humantime::format_rfc3339_seconds(link.expires).to_string(),
        mac: link.mac,
        from: link.from,
    }
}

fn why_ended(call: &ApiCall, link: &Link) -> Option<&'static str> {
    link.why_ended(&call.settings.policy, &call.context.enrolments)
}

fn about(action: &'static str, link: &Link) -> Subject {
    Subject::new(action).at(&link.path).named(&link.id)
}
