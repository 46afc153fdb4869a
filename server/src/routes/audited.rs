//! What the audit record calls a request, and how its reply goes on record.

use davkeep_client::routes;
use http::{Method, StatusCode, Uri};

use super::context::{Context, ListenerKind, Peer};
use crate::audit::{AuditEntry, Subject};
use crate::http::{Refusal, Request, Response};

/// Starts the request's entry. The routes of links and certificates say more about it later.
pub(super) fn begin(context: &Context, peer: &mut Peer, request: &Request) {
    let Some(config) = &peer.settings.config.audit else {
        return;
    };
    let parse = |url: &Uri| peer.settings.parse_path(url.path()).ok();
    let mut subject = Subject::new(action(request.method()));
    if matches!(subject.action, "copy" | "move") {
        let header = request.headers().get("destination");
        let url = header.and_then(|value| Uri::try_from(value.as_bytes()).ok());
        subject.destination = url.as_ref().and_then(parse);
    }
    subject.path = parse(request.uri());
    // A change to a folder above an audited path reaches that path too.
    let mut ends = subject.path.iter().chain(&subject.destination);
    let is_audited = match subject.action {
        "read" | "list" => ends.any(|path| config.paths.cover(path)),
        _ => ends.any(|path| config.paths.overlap(path)),
    };
    let path = request.uri().path();
    let is_own_route = path.starts_with(routes::PREFIX) || path.starts_with(routes::est::BASE);
    if !is_audited && !is_own_route {
        return;
    }
    peer.audit = context.audit_entry(&peer.settings, peer.address.ip());
    if let Some(identity) = &peer.identity {
        peer.audit
            .set_caller(&identity.rights.caller, Some(&identity.serial));
    }
    if is_audited {
        peer.audit.describe(subject);
    } else if matches!(peer.listener, ListenerKind::Dav | ListenerKind::Local) {
        peer.audit.describe(Subject::new("call"));
    }
}

/// Call it with each file that is about to be sent. A 304 or a HEAD sends none.
pub(super) fn record_download(
    audit: &AuditEntry,
    method: &Method,
    response: Response,
) -> Result<Response, Refusal> {
    if method == Method::GET && response.status().is_success() {
        audit.record_read(response.status().as_u16())?;
    }
    Ok(response)
}

pub(super) fn finish(audit: &AuditEntry, is_read_only: bool, status: StatusCode) {
    // An agent that waits for its file gets 404 and 412 all day.
    let is_refusal = match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => true,
        _ => !is_read_only && status.as_u16() >= 400,
    };
    audit.finish(status.as_u16(), is_refusal);
}

pub(super) fn is_read_only(method: &Method) -> bool {
    matches!(action(method), "read" | "list")
}

fn action(method: &Method) -> &'static str {
    match method.as_str() {
        "GET" | "HEAD" => "read",
        "PROPFIND" | "OPTIONS" => "list",
        "PUT" => "write",
        "DELETE" => "delete",
        "MKCOL" => "create_folder",
        "COPY" => "copy",
        "MOVE" => "move",
        "PROPPATCH" => "set_properties",
        "PATCH" => "set_mode",
        "LOCK" => "lock",
        "UNLOCK" => "unlock",
        _ => "other",
    }
}
