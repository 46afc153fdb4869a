//! WebDAV, classes 1 and 2.

mod delegated;
mod get;
mod if_header;
mod lock;
mod propfind;
mod proppatch;
mod put;
mod request;
mod transfer;
mod xml;

use std::sync::Arc;

use http::{HeaderValue, StatusCode};

use self::request::DavRequest;
use crate::access::Rights;
use crate::http::{Refusal, Request, Response, file_mode, reply};
use crate::routes::context::{Context, Peer};

const METHODS: &str =
    "OPTIONS, GET, HEAD, PUT, DELETE, MKCOL, COPY, MOVE, PROPFIND, PROPPATCH, LOCK, UNLOCK";

pub(crate) async fn handle(
    context: Arc<Context>,
    peer: Peer,
    rights: Arc<Rights>,
    request: Request,
) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    if head.method == "OPTIONS" {
        return Ok(options());
    }
    let request = Arc::new(DavRequest {
        path: peer.settings.parse_path(head.uri.path())?,
        context,
        settings: peer.settings,
        audit: peer.audit,
        rights,
        head,
    });
    check_rights(&request)?;
    // The futures are boxed, so that the future of a GET is not as large as theirs.
    match request.method() {
        "GET" | "HEAD" => get::get(request).await,
        "PUT" => Box::pin(put::put(request, body)).await,
        "PATCH" => Box::pin(put::patch(request, body)).await,
        "PROPFIND" => Box::pin(propfind::propfind(request, body)).await,
        "PROPPATCH" => Box::pin(proppatch::proppatch(request, body)).await,
        "COPY" | "MOVE" => Box::pin(transfer::transfer(request, body)).await,
        "LOCK" => Box::pin(lock::lock(request, body)).await,
        "UNLOCK" => Box::pin(lock::unlock(request, body)).await,
        _ => Box::pin(delegated::handle(request, body)).await,
    }
}

/// Refuses a request before its body is read. For a change, `files` has the last word.
fn check_rights(request: &DavRequest) -> Result<(), Refusal> {
    let DavRequest { rights, path, .. } = request;
    match request.method() {
        "GET" | "HEAD" | "PROPFIND" if rights.may_see(path, true) => {}
        "GET" | "HEAD" | "PROPFIND" | "COPY" => rights.require_read(path)?,
        "MKCOL" => rights.require_create_folder(path)?,
        "PUT" | "DELETE" | "MOVE" | "PROPPATCH" | "LOCK" | "UNLOCK" => {
            rights.require_write(path)?
        }
        "PATCH" if request.head.headers.contains_key(file_mode::NAME) => {
            rights.require_write(path)?
        }
        _ => {
            let reason = "that method is not supported";
            return Err(Refusal::method_not_allowed(reason, METHODS));
        }
    }
    Ok(())
}

/// The answer is the same for every path, so it tells nothing about what is there.
fn options() -> Response {
    let mut response = reply::empty(StatusCode::OK);
    let headers = response.headers_mut();
    headers.insert("dav", HeaderValue::from_static("1, 2"));
    headers.insert("allow", HeaderValue::from_static(METHODS));
    headers.insert("ms-author-via", HeaderValue::from_static("DAV"));
    response
}
