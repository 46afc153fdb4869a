//! LOCK and UNLOCK, and how a lock is shown.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::StatusCode;

use super::request::DavRequest;
use super::xml;
use crate::files::{Change, Depth, FileError, NewLock};
use crate::http::reply::{self, XML};
use crate::http::{Refusal, RequestBody, Response};
use crate::locks::{Lock, LockError};
use crate::store::StorePath;

/// Each lock is stored with its owner, and repeated in every listing below it.
const LARGEST_OWNER: usize = 4096;

pub(super) async fn lock(request: Arc<DavRequest>, body: RequestBody) -> Result<Response, Refusal> {
    let body = request.read_xml(body).await?;
    let file_request = request.file_request()?;
    let change = match file_request.preconditions.lock_tokens()[..] {
        _ if !body.is_empty() => Change::Lock(new_lock(&request, &body)?),
        [token] => Change::RefreshLock {
            token: token.to_owned(),
            timeout: lock_timeout(&request),
        },
        _ => {
            let reason = "a LOCK needs a lockinfo body, or one token in an If header to refresh";
            return Err(Refusal::bad_request(reason));
        }
    };
    let outcome = match request.files().change(file_request, change).await {
        Err(FileError::Lock(LockError::ConflictBelow(lock))) => {
            let body = blocked_by_member(&request.path, &lock);
            return Ok(reply::whole(StatusCode::MULTI_STATUS, XML, body));
        }
        other => other?,
    };
    let lock = outcome.lock.expect("both changes give a lock");
    let mut response = reply::whole(StatusCode::OK, XML, granted(&lock));
    // A refresh has no new token, and creates nothing.
    if !body.is_empty() {
        let token = reply::header(format!("<{}>", lock.token));
        response.headers_mut().insert("lock-token", token);
        if outcome.before.at_path.is_none() {
            *response.status_mut() = StatusCode::CREATED;
        }
    }
    Ok(response)
}

pub(super) async fn unlock(
    request: Arc<DavRequest>,
    body: RequestBody,
) -> Result<Response, Refusal> {
    request.read_xml(body).await?;
    let token = request.header("lock-token").map(String::from_utf8_lossy);
    let token = token.ok_or_else(|| Refusal::bad_request("the Lock-Token header is missing"))?;
    let token = token.trim_matches(['<', '>']).to_owned();
    request
        .files()
        .change(request.file_request()?, Change::Unlock { token })
        .await?;
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

fn new_lock(request: &DavRequest, body: &str) -> Result<NewLock, Refusal> {
    let document = xml::parse(body, "lockinfo", request.limits().xml_depth)?;
    let root = document.root_element();
    let has = |outer: &str, inner: &str| {
        xml::child(root, outer).is_some_and(|outer| xml::child(outer, inner).is_some())
    };
    let shared = has("lockscope", "shared");
    if shared == has("lockscope", "exclusive") || !has("locktype", "write") {
        return Err(Refusal::bad_request(
            "a lockinfo needs the locktype write, and the lockscope exclusive or shared",
        ));
    }
    let owner = xml::child(root, "owner")
        .map(xml::detach)
        .unwrap_or_default();
    if owner.len() > LARGEST_OWNER {
        let reason = format!("a lock's owner may take {LARGEST_OWNER} bytes");
        return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
    }
    let depth = request.depth()?;
    if depth == Depth::One {
        return Err(Refusal::bad_request("a lock's Depth is 0 or infinity"));
    }
    Ok(NewLock {
        owner,
        shared,
        deep: depth == Depth::Infinity,
        timeout: lock_timeout(request),
    })
}

/// The client's first choice, within the server's limit.
fn lock_timeout(request: &DavRequest) -> Duration {
    let limit = request.limits().lock_timeout;
    match request.header("timeout").and_then(first_timeout) {
        Some(seconds) => Duration::from_secs(seconds.max(1)).min(limit),
        None => limit,
    }
}

fn first_timeout(header: &[u8]) -> Option<u64> {
    let first = str::from_utf8(header).ok()?.split(',').next()?;
    let first = first.trim().to_ascii_lowercase();
    first.strip_prefix("second-")?.parse().ok()
}

pub(super) fn active_lock(lock: &Lock) -> String {
    let Lock { token, owner, .. } = lock;
    let scope = if lock.shared { "shared" } else { "exclusive" };
    let depth = if lock.deep { "infinity" } else { "0" };
    let time_left = lock.expires.duration_since(SystemTime::now());
    let seconds = time_left.unwrap_or_default().as_secs_f64().ceil();
    let root = lock.path.href(lock.is_folder);
    format!(
        "<D:activelock><D:lockscope><D:{scope}/></D:lockscope><D:locktype><D:write/></D:locktype>\
         <D:depth>{depth}</D:depth>{owner}<D:timeout>Second-{seconds}</D:timeout>\
         <D:locktoken><D:href>{token}</D:href></D:locktoken>\
         <D:lockroot><D:href>{root}</D:href></D:lockroot></D:activelock>"
    )
}

/// The answer to a LOCK that succeeded.
fn granted(lock: &Lock) -> String {
    format!(
        "{}<D:prop xmlns:D=\"DAV:\"><D:lockdiscovery>{}</D:lockdiscovery></D:prop>\n",
        xml::PROLOGUE,
        active_lock(lock)
    )
}

/// The answer of RFC 4918, section 9.10.3, when a member's lock is in the way of a folder's.
fn blocked_by_member(folder: &StorePath, member_lock: &Lock) -> String {
    let response = |href: String, status: &str| {
        format!(
            "<D:response><D:href>{href}</D:href>\
             <D:status>HTTP/1.1 {status}</D:status></D:response>\n"
        )
    };
    let member = response(member_lock.path.href(member_lock.is_folder), "423 Locked");
    let folder = response(folder.href(true), "424 Failed Dependency");
    [xml::PROLOGUE, xml::MULTISTATUS, &member, &folder, xml::END].concat()
}
