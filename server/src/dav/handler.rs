//! MKCOL, DELETE, LOCK and UNLOCK: our checks, and then the `dav-server` handler.

use std::io;
use std::sync::{Arc, PoisonError};

use bytes::Bytes;
use dav_server::DavHandler;
use http::StatusCode;
use http_body_util::{BodyExt, Full};

use super::adapter::Adapter;
use super::if_header::If;
use super::locks::Reach;
use super::{Call, xml};
use crate::reply::{self, Refusal, Response, XML};
use crate::store::Entry;

/// Each lock is stored with its owner, and repeated in every listing below it.
const LARGEST_OWNER: usize = 4096;

/// What the checks have found out.
struct Prepared {
    entry: Option<Entry>,
    owner: String,
    request: http::Request<Full<Bytes>>,
}

pub(super) async fn handle(call: Arc<Call>, body: Vec<u8>) -> Result<Response, Refusal> {
    let Prepared { entry, owner, request } = call.on_disk(move |call| prepare(call, body)).await?;
    let adapter = Adapter { call, entry, owner, report: Arc::default() };
    let handler = DavHandler::builder()
        .filesystem(Box::new(adapter.clone()))
        .locksystem(Box::new(adapter.clone()))
        .build_handler();
    let (head, body) = handler.handle(request).await.into_parts();
    // The handler does part of its work while its body is read.
    body.collect().await.map_err(io::Error::other)?;

    let report = std::mem::take(&mut *adapter.report.lock().unwrap_or_else(PoisonError::into_inner));
    match (report.refusal, report.lock) {
        (Some(refusal), _) => Err(refusal),
        (None, _) if !head.status.is_success() => {
            Err(Refusal::new(head.status, head.status.canonical_reason().unwrap_or_default()))
        }
        (None, None) => Ok(reply::empty(head.status)),
        (None, Some(lock)) => {
            let body = format!(
                "{}<D:prop xmlns:D=\"DAV:\"><D:lockdiscovery>{}</D:lockdiscovery></D:prop>\n",
                xml::PROLOGUE,
                lock.xml()
            );
            let mut response = reply::whole(head.status, XML, body);
            if let Some(token) = head.headers.get("lock-token") {
                response.headers_mut().insert("lock-token", token.clone());
            }
            Ok(response)
        }
    }
}

/// Makes the checks, and a request for the handler that holds only what is left for it to judge.
fn prepare(call: &Call, body: Vec<u8>) -> Result<Prepared, Refusal> {
    let (entry, method) = (call.site.store.entry(&call.path)?, call.head.method.as_str());
    let mut request = http::Request::builder().method(method).uri(call.path.to_string());
    for name in ["depth", "lock-token"] {
        if let Some(value) = call.head.headers.get(name) {
            request = request.header(name, value);
        }
    }
    call.depth()?;

    let (mut owner, mut changes_name) = (String::new(), false);
    match method {
        "DELETE" => changes_name = call.visible_entry().map(|_| true)?,
        "MKCOL" if entry.is_some() => call.rights.require_write(&call.path)?,
        "MKCOL" => changes_name = true,
        "LOCK" if body.is_empty() => {
            let [token] = If::parse(&call.head.headers)?.tokens()[..] else {
                return Err(Refusal::bad_request(
                    "a LOCK needs a lockinfo body, or one token in an If header to refresh",
                ));
            };
            request = request.header("if", format!("(<{token}>)"));
        }
        "LOCK" => {
            let document = xml::parse(&body, "lockinfo", call.limits().xml_depth)?;
            owner = xml::child(document.root_element(), "owner").map(xml::detach).unwrap_or_default();
            if owner.len() > LARGEST_OWNER {
                return Err(Refusal::new(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("a lock's owner may take {LARGEST_OWNER} bytes"),
                ));
            }
            changes_name = entry.is_none();
        }
        _ => {}
    }
    call.check_change(entry.as_ref(), &[(&call.path, Reach::Name)][..usize::from(changes_name)])?;
    let request = request.body(body.into()).map_err(|error| Refusal::bad_request(error.to_string()))?;
    Ok(Prepared { entry, owner, request })
}
