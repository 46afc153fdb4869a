//! The store and the locks, as `dav-server` wants to see them, for one request.

use std::io::{self, SeekFrom};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use bytes::{Buf, Bytes};
use dav_server::davpath::DavPath;
use dav_server::fs::{
    DavDirEntry, DavFile, DavFileSystem, DavMetaData, FsError, FsFuture, FsResult, FsStream,
    OpenOptions, ReadDirMeta,
};
use dav_server::ls::{DavLock, DavLockSystem, LsFuture};
use futures_util::{FutureExt, StreamExt, TryFutureExt, future, stream};
use http::StatusCode;

use super::{Call, Depth, FILE_METHODS, FOLDER_METHODS};
use crate::http::reply::Refusal;
use crate::locks::manager::Lock;
use crate::store::Entry;

/// Every call is about the request's own path, which has been parsed, checked and claimed already.
#[derive(Clone)]
pub(crate) struct Adapter {
    pub(crate) call: Arc<Call>,
    pub(crate) entry: Option<Entry>,
    /// The `owner` element of a LOCK.
    pub(crate) owner: String,
    pub(crate) report: Arc<Mutex<Report>>,
}

/// What the handler's types have no room for.
#[derive(Default)]
pub(crate) struct Report {
    pub(crate) refusal: Option<Refusal>,
    pub(crate) lock: Option<Lock>,
}

impl Adapter {
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Call) -> Result<T, Refusal> + Send + 'static,
    ) -> FsResult<T> {
        self.call.on_disk(work).await.map_err(|refusal| {
            self.report
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .refusal
                .get_or_insert(refusal);
            FsError::GeneralFailure
        })
    }

    /// The handler's own rendering of the lock is replaced, so any value of its type does.
    fn granted(&self, outcome: FsResult<Lock>, path: DavPath) -> Result<DavLock, Box<DavLock>> {
        let token = outcome
            .as_ref()
            .map(|lock| lock.token.clone())
            .unwrap_or_default();
        let stand_in = DavLock {
            token,
            path: path.into(),
            principal: None,
            owner: None,
            timeout_at: None,
            timeout: None,
            shared: false,
            deep: false,
        };
        let Ok(lock) = outcome else {
            return Err(stand_in.into());
        };
        self.report
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .lock = Some(lock);
        Ok(stand_in)
    }
}

impl DavFileSystem for Adapter {
    /// Only LOCK opens a file: an empty one, for a name that had none.
    fn open<'a>(&'a self, _: &'a DavPath, _: OpenOptions) -> FsFuture<'a, Box<dyn DavFile>> {
        let create = |call: &Call| {
            Ok(call
                .site
                .store
                .commit(call.site.store.begin(&call.path)?, &call.path)?)
        };
        self.run(create)
            .map_ok(|entry| Box::new(entry) as _)
            .boxed()
    }

    /// Only DELETE lists a folder, to empty it. The store removes it whole, in one step.
    fn read_dir<'a>(
        &'a self,
        _: &'a DavPath,
        _: ReadDirMeta,
    ) -> FsFuture<'a, FsStream<Box<dyn DavDirEntry>>> {
        future::ok(stream::empty().boxed()).boxed()
    }

    fn metadata<'a>(&'a self, _: &'a DavPath) -> FsFuture<'a, Box<dyn DavMetaData>> {
        future::ready(
            self.entry
                .map(|entry| Box::new(entry) as _)
                .ok_or(FsError::NotFound),
        )
        .boxed()
    }

    fn create_dir<'a>(&'a self, _: &'a DavPath) -> FsFuture<'a, ()> {
        let allowed = if self.entry.is_some_and(|it| !it.is_folder) {
            FILE_METHODS
        } else {
            FOLDER_METHODS
        };
        self.run(
            move |call| match call.site.store.create_folder(&call.path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(
                    Refusal::method_not_allowed("something is already there", allowed),
                ),
                created => Ok(created?),
            },
        )
        .boxed()
    }

    /// With `Depth: 0`, which the standard leaves unused, only an empty folder goes.
    fn remove_dir<'a>(&'a self, _: &'a DavPath) -> FsFuture<'a, ()> {
        self.run(|call| match call.depth()? {
            Depth::Zero => {
                call.site
                    .store
                    .remove_empty(&call.path)
                    .map_err(|error| match error.kind() {
                        io::ErrorKind::DirectoryNotEmpty => {
                            Refusal::new(StatusCode::CONFLICT, "the folder is not empty")
                        }
                        _ => error.into(),
                    })
            }
            _ => remove(call),
        })
        .boxed()
    }

    fn remove_file<'a>(&'a self, _: &'a DavPath) -> FsFuture<'a, ()> {
        self.run(remove).boxed()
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
        let lock = Lock {
            token: format!(
                "urn:uuid:{}",
                uuid::Builder::from_random_bytes(rand::random()).into_uuid()
            ),
            path: self.call.path.clone(),
            is_folder: self.entry.is_some_and(|entry| entry.is_folder),
            holder: self.call.rights.caller.clone(),
            owner: self.owner.clone(),
            shared,
            deep,
            expires: SystemTime::now() + timeout(&self.call),
        };
        let (path, added) = (
            path.clone(),
            self.run(|call| call.site.locks.add(lock, call.limits())),
        );
        async move { self.granted(added.await, path).map_err(|refused| *refused) }.boxed()
    }

    fn unlock(&self, _: &DavPath, token: &str) -> LsFuture<'_, Result<(), ()>> {
        let token = token.to_owned();
        self.run(move |call| {
            call.site
                .locks
                .unlock(&call.path, &token, &call.rights.caller)
        })
        .map_err(drop)
        .boxed()
    }

    fn refresh(
        &self,
        path: &DavPath,
        token: &str,
        _: Option<Duration>,
    ) -> LsFuture<'_, Result<DavLock, ()>> {
        let (path, token) = (path.clone(), token.to_owned());
        let refreshed = self.run(move |call| {
            call.site
                .locks
                .refresh(&call.path, &token, &call.rights.caller, timeout(call))
        });
        async move { self.granted(refreshed.await, path).map_err(drop) }.boxed()
    }

    /// Done before the handler is called, in the same way as for every other method.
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

    /// Only the handler's PROPFIND asks, and that is not used.
    fn discover(&self, _: &DavPath) -> LsFuture<'_, Vec<DavLock>> {
        future::ready(Vec::new()).boxed()
    }

    fn delete(&self, _: &DavPath) -> LsFuture<'_, Result<(), ()>> {
        let release = |call: &Call| {
            call.site
                .locks
                .release_missing(&call.site.store, &call.path);
            Ok(())
        };
        self.run(release).map_err(drop).boxed()
    }
}

impl std::fmt::Debug for Adapter {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "Adapter({})", self.call.path)
    }
}

impl DavMetaData for Entry {
    fn len(&self) -> u64 {
        self.len
    }

    fn modified(&self) -> FsResult<SystemTime> {
        Ok(self.modified)
    }

    fn is_dir(&self) -> bool {
        self.is_folder
    }
}

/// The empty file that LOCK has made. The handler drops it unused.
impl DavFile for Entry {
    fn metadata(&mut self) -> FsFuture<'_, Box<dyn DavMetaData>> {
        future::ok(Box::new(*self) as _).boxed()
    }

    fn write_buf(&mut self, _: Box<dyn Buf + Send>) -> FsFuture<'_, ()> {
        future::err(FsError::Forbidden).boxed()
    }

    fn write_bytes(&mut self, _: Bytes) -> FsFuture<'_, ()> {
        future::err(FsError::Forbidden).boxed()
    }

    fn read_bytes(&mut self, _: usize) -> FsFuture<'_, Bytes> {
        future::ok(Bytes::new()).boxed()
    }

    fn seek(&mut self, _: SeekFrom) -> FsFuture<'_, u64> {
        future::ok(0).boxed()
    }

    fn flush(&mut self) -> FsFuture<'_, ()> {
        future::ok(()).boxed()
    }
}

/// The handler drops locks only after a success, and a failure may have removed some members.
fn remove(call: &Call) -> Result<(), Refusal> {
    let store = &call.site.store;
    Ok(store
        .remove(&call.path)
        .inspect_err(|_| call.site.locks.release_missing(store, &call.path))?)
}

/// The client's first wish, within the server's limit.
fn timeout(call: &Call) -> Duration {
    let wish = call
        .head
        .headers
        .get("timeout")
        .and_then(|value| value.to_str().ok()?.split(',').next());
    let seconds = wish.and_then(|wish| {
        wish.trim()
            .to_ascii_lowercase()
            .strip_prefix("second-")?
            .parse::<u64>()
            .ok()
    });
    seconds
        .map_or(Duration::MAX, |seconds| Duration::from_secs(seconds.max(1)))
        .min(call.limits().lock_timeout)
}
