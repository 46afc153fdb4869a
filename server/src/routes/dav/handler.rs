//! MKCOL, DELETE, LOCK and UNLOCK: our checks, and then the `dav-server` handler.

use std::io;
use std::sync::{Arc, PoisonError};

use bytes::Bytes;
use dav_server::DavHandler;

use http::StatusCode;
use http_body_util::{BodyExt, Full};

use super::adapter::Adapter;
use super::if_header::If;
use super::lockinfo::Lockinfo;
use super::{Call, xml};
use crate::http::reply::{self, Refusal, Response, XML};
use crate::locks::manager::Reach;
use crate::store::Entry;

pub(crate) async fn handle(call: Arc<Call>, body: String) -> Result<Response, Refusal> {
    let asks_for_lock = call.head.method == "LOCK" && !body.is_empty();
    let lockinfo = asks_for_lock
        .then(|| Lockinfo::parse(&body, call.limits().xml_depth))
        .transpose()?;
    let body = lockinfo.as_ref().map_or(body, Lockinfo::bare_xml);
    let (entry, request) = call.on_disk(move |call| prepare(call, body)).await?;
    if let Some(lockinfo) = &lockinfo
        && let Some(response) = lockinfo.blocked_by_member(&call)?
    {
        return Ok(response);
    }

    let owner = lockinfo.map(|it| it.owner).unwrap_or_default();
    let adapter = Adapter {
        call,
        entry,
        owner,
        report: Arc::default(),
    };
    let handler = DavHandler::builder()
        .filesystem(Box::new(adapter.clone()))
        .locksystem(Box::new(adapter.clone()))
        .build_handler();
    let (head, body) = handler.handle(request).await.into_parts();
    // The handler does part of its work while its body is read.
    body.collect().await.map_err(io::Error::other)?;

    let report = std::mem::take(
        &mut *adapter
            .report
            .lock()
            .unwrap_or_else(PoisonError::into_inner),
    );
    match (report.refusal, report.lock) {
        (Some(refusal), _) => Err(refusal),
        (None, _) if !head.status.is_success() => Err(Refusal::new(
            head.status,
            head.status.canonical_reason().unwrap_or_default(),
        )),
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
fn prepare(
    call: &Call,
    body: String,
) -> Result<(Option<Entry>, http::Request<Full<Bytes>>), Refusal> {
    let (entry, method) = (
        call.site.store.entry(&call.path)?,
        call.head.method.as_str(),
    );
    let mut request = http::Request::builder()
        .method(method)
        .uri(call.path.to_string());
    // A file has no members, so its DELETE ignores `Depth`.
    let has_depth = method != "DELETE" || entry.is_some_and(|entry| entry.is_folder);
    for name in ["depth", "lock-token"] {
        if let Some(value) = call
            .head
            .headers
            .get(name)
            .filter(|_| name != "depth" || has_depth)
        {
            request = request.header(name, value);
        }
    }
    call.depth()?;
    if call.names_folder() && method != "MKCOL" && !entry.is_some_and(|entry| entry.is_folder) {
        return Err(match (method, entry) {
            ("LOCK", None) => Refusal::new(
                StatusCode::CONFLICT,
                "no folder is there, and LOCK creates only files",
            ),
            _ => Refusal::not_found(),
        });
    }

    let mut changes_name = false;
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
        "LOCK" => changes_name = entry.is_none(),
        _ => {}
    }
    call.check_change(
        entry.as_ref(),
        &[(&call.path, Reach::Name)][..usize::from(changes_name)],
    )?;
    let request = request
        .body(body.into())
        .map_err(|error| Refusal::bad_request(error.to_string()))?;
    Ok((entry, request))
}
