//! MKCOL, DELETE, LOCK and UNLOCK, which `dav-server` handles over our [`Adapter`].

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use dav_server::DavHandler;
use http::StatusCode;
use http::response::Parts;
use http_body_util::{BodyExt, Full};

use super::adapter::Adapter;
use super::lock_xml::{self, Lockinfo};
use super::request::DavRequest;
use crate::files::{FileError, FileRequest, Outcome};
use crate::http::reply::{self, XML};
use crate::http::{Refusal, RequestBody, Response};
use crate::locks::LockError;

pub(super) async fn handle(
    request: Arc<DavRequest>,
    body: RequestBody,
) -> Result<Response, Refusal> {
    let mut body = request.read_xml(body).await?;
    let mut owner = String::new();
    if request.method() == "LOCK" && !body.is_empty() {
        let lockinfo = Lockinfo::parse(&body, request.limits().xml_depth)?;
        body = lockinfo.to_minimal_xml();
        owner = lockinfo.owner;
    }
    let adapter = Adapter {
        files: Arc::clone(request.files()),
        request: request.file_request()?,
        depth: request.depth()?,
        timeout: lock_timeout(&request),
        owner,
        result: Arc::default(),
    };
    let forwarded = forward(&request, &adapter.request, body)?;
    let handler = DavHandler::builder()
        .filesystem(Box::new(adapter.clone()))
        .locksystem(Box::new(adapter.clone()))
        .build_handler();
    let (head, body) = handler.handle(forwarded).await.into_parts();
    // The handler does part of its work while its body is read.
    body.collect().await.map_err(io::Error::other)?;

    let result = adapter.result.lock().take();
    match result {
        Some(Ok(outcome)) => Ok(success(&head, outcome)),
        Some(Err(FileError::Lock(LockError::ConflictBelow(lock)))) => {
            let body = lock_xml::blocked_by_member(&request.path, &lock);
            Ok(reply::whole(StatusCode::MULTI_STATUS, XML, body))
        }
        Some(Err(error)) => Err(error.into()),
        // The handler refused the request before it asked for a change.
        None => {
            let reason = head.status.canonical_reason().unwrap_or_default();
            Err(Refusal::new(head.status, reason))
        }
    }
}

/// The request for the handler. It has no preconditions, because `files` checks those.
fn forward(
    request: &DavRequest,
    file_request: &FileRequest,
    body: String,
) -> Result<http::Request<Full<Bytes>>, Refusal> {
    let mut forwarded = http::Request::builder()
        .method(request.method())
        .uri(request.path.to_string());
    if let Some(token) = request.header("lock-token") {
        forwarded = forwarded.header("lock-token", token);
    }
    if request.method() == "LOCK" {
        if let Some(depth) = request.header("depth") {
            forwarded = forwarded.header("depth", depth);
        }
        if body.is_empty() {
            let [token] = file_request.preconditions.lock_tokens()[..] else {
                return Err(Refusal::bad_request(
                    "a LOCK needs a lockinfo body, or one token in an If header to refresh",
                ));
            };
            forwarded = forwarded.header("if", format!("(<{token}>)"));
        }
    }
    forwarded
        .body(body.into())
        .map_err(|error| Refusal::bad_request(error.to_string()))
}

/// The handler's rendering of a lock would lose parts of the owner, so we write our own.
fn success(head: &Parts, outcome: Outcome) -> Response {
    let Some(lock) = outcome.lock else {
        return reply::empty(head.status);
    };
    let mut response = reply::whole(StatusCode::OK, XML, lock_xml::granted(&lock));
    // Only a new lock has this header. A refresh creates nothing.
    if let Some(token) = head.headers.get("lock-token") {
        response.headers_mut().insert("lock-token", token.clone());
        if outcome.before.at_path.is_none() {
            *response.status_mut() = StatusCode::CREATED;
        }
    }
    response
}

/// The client's first choice, within the server's limit. The handler has a fixed limit of its own.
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
