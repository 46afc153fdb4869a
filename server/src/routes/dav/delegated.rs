//! MKCOL, DELETE, LOCK and UNLOCK, which `dav-server` handles over our [`Adapter`].
//!
//! Each of its four methods becomes one call of [`Files::change`], which makes all the checks.
//! The rest of the two traits is there only because they require it.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use dav_server::DavHandler;
use dav_server::davpath::DavPath;
use dav_server::fs::{
    DavDirEntry, DavFile, DavFileSystem, DavMetaData, FsError, FsFuture, FsResult, FsStream,
    OpenOptions, ReadDirMeta,
};
use dav_server::ls::{DavLock, DavLockSystem, LsFuture};
use futures_util::{FutureExt, TryFutureExt, future};
use http::StatusCode;
use http::response::Parts;
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;

use super::lock_xml::{self, Lockinfo};
use super::request::DavRequest;
use crate::files::{Change, Depth, FileError, FileRequest, Files, NewLock, Outcome};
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

/// Every call is about the request's own path.
#[derive(Clone)]
pub(super) struct Adapter {
    pub(super) files: Arc<Files>,
    pub(super) request: Arc<FileRequest>,
    pub(super) depth: Depth,
    pub(super) timeout: Duration,
    /// The `owner` element of a LOCK.
    pub(super) owner: String,
    /// The handler's types have no room for our errors, so the result is kept here.
    pub(super) result: Arc<Mutex<Option<Result<Outcome, FileError>>>>,
}

/// To the handler, every path is a file. So it never creates one, and never walks a folder.
#[derive(Clone, Debug)]
struct AnyFile;

impl Adapter {
    /// Returns the token of the lock that the change granted, or an empty text.
    async fn change(&self, change: Change) -> FsResult<String> {
        let result = self.files.change(Arc::clone(&self.request), change).await;
        let answer = match &result {
            Ok(outcome) => Ok(outcome.lock.iter().map(|lock| &*lock.token).collect()),
            Err(_) => Err(FsError::GeneralFailure),
        };
        *self.result.lock() = Some(result);
        answer
    }
}

impl DavFileSystem for Adapter {
    fn create_dir<'a>(&'a self, _: &'a DavPath) -> FsFuture<'a, ()> {
        self.change(Change::CreateFolder).map_ok(drop).boxed()
    }

    fn remove_file<'a>(&'a self, _: &'a DavPath) -> FsFuture<'a, ()> {
        self.change(Change::Delete(self.depth)).map_ok(drop).boxed()
    }

    fn metadata<'a>(&'a self, _: &'a DavPath) -> FsFuture<'a, Box<dyn DavMetaData>> {
        future::ok(Box::new(AnyFile) as _).boxed()
    }

    fn open<'a>(&'a self, _: &'a DavPath, _: OpenOptions) -> FsFuture<'a, Box<dyn DavFile>> {
        future::err(FsError::NotImplemented).boxed()
    }

    fn read_dir<'a>(
        &'a self,
        _: &'a DavPath,
        _: ReadDirMeta,
    ) -> FsFuture<'a, FsStream<Box<dyn DavDirEntry>>> {
        future::err(FsError::NotImplemented).boxed()
    }
}

impl DavLockSystem for Adapter {
    fn lock(
        &self,
        path: &DavPath,
        _: Option<&str>,
        _: Option<&xmltree::Element>,
        _: Option<Duration>,
        shared: bool,
        deep: bool,
    ) -> LsFuture<'_, Result<DavLock, DavLock>> {
        let change = Change::Lock(NewLock {
            owner: self.owner.clone(),
            shared,
            deep,
            timeout: self.timeout,
        });
        let lock = bare_lock(path);
        Box::pin(async move {
            match self.change(change).await {
                Ok(token) => Ok(DavLock { token, ..lock }),
                Err(_) => Err(lock),
            }
        })
    }

    fn refresh(
        &self,
        path: &DavPath,
        token: &str,
        _: Option<Duration>,
    ) -> LsFuture<'_, Result<DavLock, ()>> {
        let change = Change::RefreshLock {
            token: token.to_owned(),
            timeout: self.timeout,
        };
        let lock = bare_lock(path);
        self.change(change).map_ok(|_| lock).map_err(drop).boxed()
    }

    fn unlock(&self, _: &DavPath, token: &str) -> LsFuture<'_, Result<(), ()>> {
        let token = token.to_owned();
        let unlocked = self.change(Change::Unlock { token });
        unlocked.map_ok(drop).map_err(drop).boxed()
    }

    fn check(
        &self,
        _: &DavPath,
        _: Option<&str>,
        _: bool,
        _: bool,
        _: &[String],
    ) -> LsFuture<'_, Result<(), DavLock>> {
        future::ok(()).boxed()
    }

    fn discover(&self, _: &DavPath) -> LsFuture<'_, Vec<DavLock>> {
        future::ready(Vec::new()).boxed()
    }

    fn delete(&self, _: &DavPath) -> LsFuture<'_, Result<(), ()>> {
        future::ok(()).boxed()
    }
}

impl std::fmt::Debug for Adapter {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "Adapter({})", self.request.path)
    }
}

impl DavMetaData for AnyFile {
    fn len(&self) -> u64 {
        0
    }

    fn modified(&self) -> FsResult<SystemTime> {
        Err(FsError::NotImplemented)
    }

    fn is_dir(&self) -> bool {
        false
    }
}

/// Only the token of the handler's lock reaches the client.
fn bare_lock(path: &DavPath) -> DavLock {
    DavLock {
        token: String::new(),
        path: path.clone().into(),
        principal: None,
        owner: None,
        timeout_at: None,
        timeout: None,
        shared: false,
        deep: false,
    }
}
