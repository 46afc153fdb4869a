//! The file system and the lock system that `dav-server` sees, for one request.
//!
//! Each of its four methods becomes one call of [`Files::change`], which makes all the checks.
//! The rest of the two traits is there only because they require it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use dav_server::davpath::DavPath;
use dav_server::fs::{
    DavDirEntry, DavFile, DavFileSystem, DavMetaData, FsError, FsFuture, FsResult, FsStream,
    OpenOptions, ReadDirMeta,
};
use dav_server::ls::{DavLock, DavLockSystem, LsFuture};
use futures_util::{FutureExt, TryFutureExt, future};
use parking_lot::Mutex;

use crate::files::{Change, Depth, FileError, FileRequest, Files, NewLock, Outcome};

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
