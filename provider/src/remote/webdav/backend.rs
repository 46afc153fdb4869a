//! [`Remote`] over WebDAV. It adds the base path and the retries to the single attempts that the
//! other modules make.

use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use davkeep_client::{Api, Https};
use tokio::sync::Mutex;

use super::server::Server;
use super::{directories, files, mode, propfind, removal};
use crate::remote::backend::{Member, Probe, Read, Remote, Removal, Stat, WriteOptions};
use crate::remote::content::{Content, Sink};
use crate::remote::error::{Error, Result};
use crate::remote::path::RemotePath;

pub(crate) struct Webdav {
    server: Server,
    base: RemotePath,
}

impl Webdav {
    pub(crate) fn new(https: Https, base: RemotePath) -> Self {
        let known_directories = Mutex::default();
        Self {
            server: Server {
                https,
                known_directories,
            },
            base,
        }
    }

    /// A client of davkeep's API that shares this back end's connections and credentials.
    pub(crate) fn api(&self) -> Api<Error> {
        Api::new(self.server.https.clone())
    }
}

#[async_trait]
impl Remote for Webdav {
    async fn stat(&self, path: &RemotePath) -> Result<Option<Stat>> {
        let server = &self.server;
        let path = self.base.join(path);
        server.with_retries(|| propfind::stat(server, &path)).await
    }

    async fn probe(&self, path: &RemotePath) -> Result<Probe> {
        let server = &self.server;
        let path = self.base.join(path);
        server.with_retries(|| files::probe(server, &path)).await
    }

    async fn read(
        &self,
        path: &RemotePath,
        known_version: Option<&str>,
        sink: &mut dyn Sink,
    ) -> Result<Read> {
        Ok(self.read_and_probe(path, known_version, sink).await?.0)
    }

    async fn read_and_probe(
        &self,
        path: &RemotePath,
        known_version: Option<&str>,
        sink: &mut dyn Sink,
    ) -> Result<(Read, Probe)> {
        let server = &self.server;
        let path = self.base.join(path);
        // The mutex lets one attempt after another borrow the sink.
        let sink = Mutex::new(sink);
        let attempt = || async {
            let mut sink = sink.lock().await;
            files::read(server, &path, known_version, *sink).await
        };
        server.with_retries(attempt).await
    }

    async fn write(
        &self,
        path: &RemotePath,
        content: &Content,
        options: &WriteOptions,
    ) -> Result<Option<String>> {
        let server = &self.server;
        let path = self.base.join(path);
        let may_have_landed = AtomicBool::new(false);
        let attempt = || async {
            // We look first because nginx and rclone ignore If-None-Match.
            if options.create_only && propfind::stat(server, &path).await?.is_some() {
                let is_from_earlier_attempt = may_have_landed.load(Ordering::Relaxed)
                    && files::has_content(server, &path, content).await?;
                if is_from_earlier_attempt {
                    return Ok(None);
                }
                return Err(Error::exists());
            }
            may_have_landed.store(true, Ordering::Relaxed);
            files::write(server, &path, content, options).await
        };
        server.with_retries(attempt).await.map_err(|error| Error {
            may_have_landed: may_have_landed.load(Ordering::Relaxed),
            ..error
        })
    }

    async fn delete(&self, path: &RemotePath) -> Result<()> {
        let server = &self.server;
        let path = self.base.join(path);
        // We look first because DELETE would remove a directory with everything in it.
        let attempt = || async {
            match propfind::stat(server, &path).await? {
                None => Ok(()),
                Some(stat) if stat.is_directory => Err(Error::is_directory()),
                Some(_) => files::delete(server, path.to_url()).await,
            }
        };
        server.with_retries(attempt).await
    }

    async fn create_directory(&self, path: &RemotePath) -> Result<()> {
        let server = &self.server;
        let path = self.base.join(path);
        server.known_directories.lock().await.remove(&path);
        server
            .with_retries(|| directories::create(server, &path))
            .await
    }

    async fn list(&self, path: &RemotePath) -> Result<Option<Vec<Member>>> {
        let server = &self.server;
        let path = self.base.join(path);
        server.with_retries(|| propfind::list(server, &path)).await
    }

    async fn versions(&self, path: &RemotePath) -> Result<Vec<(String, String)>> {
        let server = &self.server;
        let path = self.base.join(path);
        server.with_retries(|| propfind::etags(server, &path)).await
    }

    async fn remove_directory(&self, path: &RemotePath) -> Result<Removal> {
        let path = self.base.join(path);
        let removal = removal::remove_if_empty(&self.server, &path).await;
        self.server.known_directories.lock().await.remove(&path);
        removal
    }

    async fn set_mode(&self, path: &RemotePath, wanted: u32) -> Result<()> {
        let server = &self.server;
        let path = self.base.join(path);
        server
            .with_retries(|| mode::set(server, &path, wanted))
            .await
    }

    async fn rename_directory(&self, from: &RemotePath, to: &RemotePath) -> Result<()> {
        let server = &self.server;
        let from = self.base.join(from);
        let to = self.base.join(to);
        let renamed = server.with_retries(|| directories::rename(server, &from, &to));
        let renamed = renamed.await;
        server.known_directories.lock().await.clear();
        renamed
    }
}
