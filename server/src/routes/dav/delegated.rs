//! MKCOL and DELETE, which `dav-server` handles. Each becomes one call of [`Files::change`], which
//! makes all the checks. The rest of its traits is there only because they require it.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use dav_server::DavHandler;
use dav_server::davpath::DavPath;
use dav_server::fs::{
    DavDirEntry, DavFile, DavFileSystem, DavMetaData, FsError, FsFuture, FsResult, FsStream,
    OpenOptions, ReadDirMeta,
};
use futures_util::{FutureExt, future};
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;

use super::request::DavRequest;
use crate::files::{Change, Depth, FileError, FileRequest, Files, Outcome};
use crate::http::{Refusal, RequestBody, Response, reply};

pub(super) async fn handle(
    request: Arc<DavRequest>,
    body: RequestBody,
) -> Result<Response, Refusal> {
    let body = Full::<Bytes>::from(request.read_xml(body).await?);
    let adapter = Adapter {
        files: Arc::clone(request.files()),
        request: request.file_request()?,
        depth: request.depth()?,
        result: Arc::default(),
    };
    // It has no preconditions, because `files` checks those.
    let forwarded = http::Request::builder()
        .method(request.method())
        .uri(request.path.to_string())
        .body(body)
        .map_err(|error| Refusal::bad_request(error.to_string()))?;
    let handler = DavHandler::builder()
        .filesystem(Box::new(adapter.clone()))
        .build_handler();
    let (head, body) = handler.handle(forwarded).await.into_parts();
    // The handler does part of its work while its body is read.
    body.collect().await.map_err(io::Error::other)?;

    let result = adapter.result.lock().take();
    match result {
        Some(Ok(_)) => Ok(reply::empty(head.status)),
        Some(Err(error)) => Err(error.into()),
        // The handler refused the request before it asked for a change.
        None => {
            let reason = head.status.canonical_reason().unwrap_or_default();
            Err(Refusal::new(head.status, reason))
        }
    }
}

/// Every call is about the request's own path.
#[derive(Clone)]
struct Adapter {
    files: Arc<Files>,
    request: Arc<FileRequest>,
    depth: Depth,
    /// The handler's types have no room for our errors, so the result is kept here.
    result: Arc<Mutex<Option<Result<Outcome, FileError>>>>,
}

/// To the handler, every path is a file. So it never creates one, and never walks a folder.
#[derive(Clone, Debug)]
struct AnyFile;

impl Adapter {
    async fn change(&self, change: Change) -> FsResult<()> {
        let result = self.files.change(Arc::clone(&self.request), change).await;
        let answer = result
            .as_ref()
            .map(drop)
            .map_err(|_| FsError::GeneralFailure);
        *self.result.lock() = Some(result);
        answer
    }
}

impl DavFileSystem for Adapter {
    fn create_dir<'a>(&'a self, _: &'a DavPath) -> FsFuture<'a, ()> {
        self.change(Change::CreateFolder).boxed()
    }

    fn remove_file<'a>(&'a self, _: &'a DavPath) -> FsFuture<'a, ()> {
        self.change(Change::Delete(self.depth)).boxed()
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
