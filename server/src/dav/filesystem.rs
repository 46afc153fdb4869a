//! The store, as `dav-server` wants to see it.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use dav_server::davpath::DavPath;
use dav_server::fs::{
    DavDirEntry, DavFile, DavFileSystem, DavMetaData, FsError, FsFuture, FsResult, FsStream, OpenOptions, ReadDirMeta,
};
use futures_util::{FutureExt, StreamExt, future, stream};

use crate::store::{Entry, Store, StorePath};

#[derive(Clone)]
pub(super) struct Filesystem {
    pub(super) store: Arc<Store>,
}

impl Filesystem {
    fn run<T: Send + 'static>(
        &self,
        path: &DavPath,
        work: impl FnOnce(&Store, &StorePath) -> io::Result<T> + Send + 'static,
    ) -> FsFuture<'_, T> {
        let path = store_path(path);
        async move {
            let path = path?;
            self.store.run(move |store| work(store, &path)).await.map_err(fs_error)
        }
        .boxed()
    }
}

impl DavFileSystem for Filesystem {
    fn open<'a>(&'a self, _: &'a DavPath, _: OpenOptions) -> FsFuture<'a, Box<dyn DavFile>> {
        future::err(FsError::NotImplemented).boxed()
    }

    fn read_dir<'a>(&'a self, path: &'a DavPath, _: ReadDirMeta) -> FsFuture<'a, FsStream<Box<dyn DavDirEntry>>> {
        self.run(path, |store, path| {
            let members = store.list(path)?.into_iter().map(|(path, entry)| Ok(Box::new(Member(path, entry)) as _));
            Ok(stream::iter(members).boxed())
        })
    }

    fn metadata<'a>(&'a self, path: &'a DavPath) -> FsFuture<'a, Box<dyn DavMetaData>> {
        self.run(path, |store, path| Ok(Box::new(store.entry(path)?.ok_or(io::ErrorKind::NotFound)?) as _))
    }

    fn create_dir<'a>(&'a self, path: &'a DavPath) -> FsFuture<'a, ()> {
        self.run(path, Store::create_folder)
    }

    fn remove_dir<'a>(&'a self, path: &'a DavPath) -> FsFuture<'a, ()> {
        self.run(path, Store::remove_empty)
    }

    fn remove_file<'a>(&'a self, path: &'a DavPath) -> FsFuture<'a, ()> {
        self.run(path, Store::remove)
    }
}

struct Member(StorePath, Entry);

impl DavDirEntry for Member {
    fn name(&self) -> Vec<u8> {
        self.0.name().to_vec()
    }

    fn metadata(&self) -> FsFuture<'_, Box<dyn DavMetaData>> {
        future::ok(Box::new(self.1) as _).boxed()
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

    fn etag(&self) -> Option<String> {
        Some(Entry::etag(self).trim_matches('"').to_owned())
    }
}

fn store_path(path: &DavPath) -> FsResult<StorePath> {
    StorePath::from_url(&path.as_url_string()).map_err(|_| FsError::Forbidden)
}

fn fs_error(error: io::Error) -> FsError {
    match error.kind() {
        io::ErrorKind::NotFound => FsError::NotFound,
        io::ErrorKind::AlreadyExists => FsError::Exists,
        _ => match crate::reply::Refusal::from(error).status.as_u16() {
            403 => FsError::Forbidden,
            413 => FsError::TooLarge,
            414 => FsError::PathTooLong,
            507 => FsError::InsufficientStorage,
            _ => FsError::GeneralFailure,
        },
    }
}
