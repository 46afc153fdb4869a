//! WebDAV: our limits and preconditions, in front of the `dav-server` handler.

mod body;
pub(crate) mod conditions;
mod digest;
mod filesystem;
mod put;

use std::io;
use std::sync::Arc;

use dav_server::DavHandler;
use http::header::ALLOW;
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;

use self::body::LimitedBody;
use self::filesystem::Filesystem;
use crate::download;
use crate::limits::Limits;
use crate::reply::{Body, Refusal, Request, Response};
use crate::site::Site;
use crate::store::StorePath;

const METHODS: &str = "OPTIONS, GET, HEAD, PUT, DELETE, MKCOL, PROPFIND";
const FOLDER_METHODS: &str = "OPTIONS, DELETE, PROPFIND";

/// One request, without its body.
struct Call {
    site: Arc<Site>,
    head: Parts,
    path: StorePath,
}

pub(crate) async fn handle(site: Arc<Site>, request: Request) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let call = Call { path: StorePath::from_url(head.uri.path())?, site, head };
    match call.head.method.as_str() {
        "GET" | "HEAD" => match call.site.store.read(&call.path).await? {
            Some(file) if !file.entry.is_folder => {
                download::send(&call.head.method, &call.head.headers, &call.path, file).await
            }
            Some(_) => Err(Refusal::new(StatusCode::MOVED_PERMANENTLY, "that is a folder")
                .with(http::header::LOCATION, crate::reply::header(format!("{}/", call.path)))),
            None => Err(Refusal::not_found()),
        },
        "PUT" => put::put(call, body).await,
        "OPTIONS" | "MKCOL" | "DELETE" | "PROPFIND" => delegate(call, body).await,
        _ => Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "that method is not supported")
            .with(ALLOW, HeaderValue::from_static(METHODS))),
    }
}

async fn delegate(call: Call, body: Incoming) -> Result<Response, Refusal> {
    let body = LimitedBody::new(body, call.limits().xml_size, call.limits().stall_timeout)?.collect().await?;
    let _claim = call.site.store.claims.claim(vec![call.path.clone()]).await;
    let filesystem = Filesystem { store: Arc::clone(&call.site.store) };
    let handler = DavHandler::builder().filesystem(Box::new(filesystem)).build_handler();
    let request = http::Request::from_parts(call.head, Full::<bytes::Bytes>::from(body));
    let (head, body) = handler.handle(request).await.into_parts();
    Ok(Response::from_parts(head, Body::Whole(body.collect().await.map_err(io::Error::other)?.to_bytes())))
}

impl Call {
    fn limits(&self) -> &Limits {
        &self.site.limits
    }

    /// Whether the address ends with a slash, as only a folder's does.
    fn names_folder(&self) -> bool {
        self.head.uri.path().ends_with('/')
    }
}
