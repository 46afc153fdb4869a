//! WebDAV, classes 1 and 2: access, limits and preconditions, and then the method's own work.

use super::{handler, index, propfind, proppatch, put, transfer};
use std::io;
use std::sync::Arc;

use davkeep_disk::text;
use http::{HeaderValue, StatusCode};

use super::if_header::If;
use super::request::Call;
use crate::access::Rights;
use crate::files::digests::Digests;
use crate::http::body::{LimitedBody, RequestBody};
use crate::http::download;
use crate::http::reply::{self, Refusal, Request, Response};
use crate::routes::context::{Settings, Site};

const METHODS: &str =
    "OPTIONS, GET, HEAD, PUT, DELETE, MKCOL, COPY, MOVE, PROPFIND, PROPPATCH, LOCK, UNLOCK";
pub(crate) const FILE_METHODS: &str =
    "OPTIONS, GET, HEAD, PUT, DELETE, COPY, MOVE, PROPFIND, PROPPATCH, LOCK, UNLOCK";
pub(crate) const FOLDER_METHODS: &str =
    "OPTIONS, GET, HEAD, DELETE, COPY, MOVE, PROPFIND, PROPPATCH, LOCK, UNLOCK";

pub(crate) async fn handle(
    site: Arc<Site>,
    settings: Arc<Settings>,
    rights: Arc<Rights>,
    request: Request,
) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    if head.method == "OPTIONS" {
        return Ok(options());
    }
    let call = Call {
        path: settings.parse_path(head.uri.path())?,
        site,
        settings,
        rights,
        head,
    };
    let (rights, path) = (&call.rights, &call.path);
    match call.head.method.as_str() {
        "GET" | "HEAD" | "PROPFIND" if rights.may_see(path, true) => {}
        "GET" | "HEAD" | "PROPFIND" | "COPY" => rights.require_read(path)?,
        "MKCOL" if rights.leads_to_writable(path) => {}
        "PUT" | "DELETE" | "MKCOL" | "MOVE" | "PROPPATCH" | "LOCK" | "UNLOCK" => {
            rights.require_write(path)?
        }
        _ => {
            return Err(Refusal::method_not_allowed(
                "that method is not supported",
                METHODS,
            ));
        }
    }
    match call.head.method.as_str() {
        "GET" | "HEAD" => get(Arc::new(call)).await,
        // Boxed, so that the future of a GET is not as large as theirs.
        "PUT" => Box::pin(put::put(Arc::new(call), body)).await,
        _ => Box::pin(with_xml(Arc::new(call), body)).await,
    }
}

async fn get(call: Arc<Call>) -> Result<Response, Refusal> {
    if call.head.headers.contains_key("if") {
        call.on_disk(|call| If::parse(&call.head.headers)?.check(call))
            .await?;
    }
    if call.rights.may_read(&call.path) && !call.names_folder() {
        let file = call
            .site
            .store
            .read(&call.path)
            .await?
            .ok_or_else(Refusal::not_found)?;
        if !file.entry.is_folder {
            return download::send(
                &call.site.store,
                &call.head.method,
                &call.head.headers,
                &call.path,
                file,
            )
            .await;
        }
    }
    call.on_disk(index::index).await
}

async fn with_xml(call: Arc<Call>, body: RequestBody) -> Result<Response, Refusal> {
    let destination = matches!(call.head.method.as_str(), "COPY" | "MOVE")
        .then(|| transfer::destination(&call))
        .transpose()?;
    let mut digests = Digests::announced(&call.head.headers)?;
    let mut limited = LimitedBody::xml(body, call.limits())?;
    let body = limited.collect().await?;
    digests.update(&body);
    digests.verify()?;
    Digests::announced(limited.trailers())?.verify_all(&body[..])?;
    let body = text::decode(&body)
        .ok_or_else(|| Refusal::bad_request("the body must be UTF-8 or UTF-16"))?
        .into_owned();
    if call.head.method == "PROPFIND" {
        return propfind::propfind(call, body).await;
    }
    let paths = [&call.path]
        .into_iter()
        .chain(destination.as_ref().map(|to| &to.path));
    let claim = call.site.store.claims.claim(paths.cloned().collect()).await;
    // A task of its own, so that a client that hangs up cannot stop a change half-way or free its claim early.
    let change = tokio::spawn(async move {
        let _claim = claim;
        match destination {
            Some(to) => {
                call.on_disk(move |call| transfer::transfer(call, &to))
                    .await
            }
            None if call.head.method == "PROPPATCH" => {
                call.on_disk(move |call| proppatch::proppatch(call, &body))
                    .await
            }
            None => handler::handle(call, body).await,
        }
    });
    change.await.map_err(io::Error::from)?
}

/// The same for every path, so it tells nothing about what is there.
fn options() -> Response {
    let mut response = reply::empty(StatusCode::OK);
    for (name, value) in [
        ("dav", "1, 2"),
        ("allow", METHODS),
        ("ms-author-via", "DAV"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}
