//! The WebDAV back end. It asks nothing of a server that Apache, nginx and rclone do not all give.

mod client;
mod directories;
mod explain;
mod links;
mod listing;

pub(crate) use client::Settings;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tokio::sync::Mutex;

use self::client::{Client, Reply, Request};
use super::error::{Retry, retrying};
use super::{
    Content, Error, Hasher, Links, Member, Read, Remote, RemotePath, Removal, Result, Sink, Stat,
    WriteOptions,
};

pub(crate) struct Webdav {
    client: Client,
    origin: String,
    base: RemotePath,
    /// Those known to exist. Locked while one is created, since some servers fail when two requests do that at once.
    directories: Mutex<HashSet<RemotePath>>,
}

#[async_trait]
impl Remote for Webdav {
    async fn stat(&self, path: &RemotePath) -> Result<Option<Stat>> {
        let path = self.base.join(path);
        self.retrying(|| self.stat_once(&path)).await
    }

    async fn read(
        &self,
        path: &RemotePath,
        known: Option<&str>,
        sink: &mut dyn Sink,
    ) -> Result<Read> {
        let (path, sink) = (self.base.join(path), Mutex::new(sink));
        self.retrying(|| async { self.read_once(&path, known, *sink.lock().await).await })
            .await
    }

    async fn write(
        &self,
        path: &RemotePath,
        content: &Content,
        options: &WriteOptions,
    ) -> Result<Option<String>> {
        let path = self.base.join(path);
        let may_have_landed = AtomicBool::new(false);
        self.retrying(|| async {
            // Asked first because nginx and rclone ignore If-None-Match.
            if options.create_only && self.stat_once(&path).await?.is_some() {
                let is_ours =
                    may_have_landed.load(Ordering::Relaxed) && self.holds(&path, content).await?;
                return if is_ours {
                    Ok(None)
                } else {
                    Err(Error::exists())
                };
            }
            may_have_landed.store(true, Ordering::Relaxed);
            self.write_once(&path, content, options).await
        })
        .await
        .map_err(|error| Error {
            may_have_landed: may_have_landed.load(Ordering::Relaxed),
            ..error
        })
    }

    async fn delete(&self, path: &RemotePath) -> Result<()> {
        let path = self.base.join(path);
        // DELETE would take a directory with all that is in it.
        self.retrying(|| async {
            match self.stat_once(&path).await? {
                None => Ok(()),
                Some(stat) if stat.is_directory => Err(Error::is_directory()),
                Some(_) => self.delete_once(self.url(&path)).await,
            }
        })
        .await
    }

    async fn create_directory(&self, path: &RemotePath) -> Result<()> {
        let path = self.base.join(path);
        self.directories.lock().await.remove(&path);
        self.retrying(|| self.create_directory_once(&path, false))
            .await
    }

    async fn list(&self, path: &RemotePath) -> Result<Option<Vec<Member>>> {
        let path = self.base.join(path);
        self.retrying(|| self.list_once(&path)).await
    }

    async fn remove_directory(&self, path: &RemotePath) -> Result<Removal> {
        self.remove_if_empty(&self.base.join(path)).await
    }

    fn links(&self) -> Option<&dyn Links> {
        Some(self)
    }
}

/// Below here, paths start at the server's root.
impl Webdav {
    pub(crate) fn new(origin: String, base: RemotePath, settings: Settings) -> Result<Self> {
        Ok(Self {
            client: Client::new(settings)?,
            origin,
            base,
            directories: Mutex::default(),
        })
    }

    async fn read_once(
        &self,
        path: &RemotePath,
        known: Option<&str>,
        sink: &mut dyn Sink,
    ) -> Result<Read> {
        let mut request = Request::new("GET", self.url(path)).header("cache-control", "no-cache");
        if let Some(etag) = known {
            request = request.header("if-none-match", etag);
        }
        let mut reply = self.client.send(&request).await?;
        match reply.status().as_u16() {
            200 => reply
                .download(sink)
                .await
                .map(|()| Read::Downloaded(settled_etag(&reply))),
            304 if known.is_some() => Ok(Read::Unchanged),
            404 | 410 => Ok(Read::Absent),
            _ => Err(self.refusal(path, reply).await),
        }
    }

    async fn write_once(
        &self,
        path: &RemotePath,
        content: &Content,
        options: &WriteOptions,
    ) -> Result<Option<String>> {
        let digest = format!(
            "sha-256=:{}:",
            STANDARD.encode(content.sha256().await.map_err(Error::local)?)
        );
        let mut request = Request::new("PUT", self.url(path))
            .header("content-digest", &digest)
            .body(content);
        if options.create_only {
            request = request.header("if-none-match", "*");
        }
        // Before the upload, because SeaweedFS would turn a file in the way into a directory.
        let parent = path.parent().unwrap_or_default();
        let was_known = self.directories.lock().await.contains(&parent);
        if !was_known {
            self.create_directory_once(&parent, true).await?;
        }
        let mut reply = self.client.send(&request).await?;
        // The parent may have gone since: that is 409 by the standard, but 404 from rclone and 500 from nginx.
        if was_known && matches!(reply.status().as_u16(), 404 | 409 | 500) {
            self.directories.lock().await.clear();
            self.create_directory_once(&parent, true).await?;
            reply = self.client.send(&request).await?;
        }
        match reply.status().as_u16() {
            200 => self
                .confirm_write(path, content)
                .await
                .map(|()| strong_etag(&reply)),
            201 | 204 => Ok(strong_etag(&reply)),
            412 if options.create_only => Err(Error::exists()),
            _ => Err(self.refusal(path, reply).await),
        }
    }

    /// A few servers answer a PUT with 200, but so does a sign-in page, or a site that has no WebDAV.
    async fn confirm_write(&self, path: &RemotePath, content: &Content) -> Result<()> {
        if self.holds(path, content).await? {
            return Ok(());
        }
        Err(Error::new(
            "the server answered 200 OK, but does not have the file",
            "Something else may have answered, such as a sign-in page. Check base_url and the credentials.",
        ))
    }

    async fn holds(&self, path: &RemotePath, content: &Content) -> Result<bool> {
        let mut found = Hasher::default();
        let is_there = self.read_once(path, None, &mut found).await? != Read::Absent;
        Ok(is_there && found.matches(content).await?)
    }

    async fn delete_once(&self, url: String) -> Result<()> {
        let reply = self.client.send(&Request::new("DELETE", url)).await?;
        match reply.status().as_u16() {
            200 | 202 | 204 | 404 | 410 => Ok(()),
            _ => Err(explain::status(reply).await),
        }
    }

    /// Servers have many ways to say that a file's path is a directory.
    async fn refusal(&self, path: &RemotePath, reply: Reply) -> Error {
        let may_be_directory = matches!(reply.status().as_u16(), 404 | 405 | 409);
        let error = explain::status(reply).await;
        if may_be_directory
            && error.retry == Retry::Never
            && let Ok(Some(Stat {
                is_directory: true, ..
            })) = self.stat_once(path).await
        {
            return Error::is_directory();
        }
        error
    }

    async fn retrying<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl FnMut() -> F,
    ) -> Result<T> {
        retrying(self.client.patience.retries, attempt).await
    }

    fn url(&self, path: &RemotePath) -> String {
        format!("{}{}", self.origin, path.to_url())
    }

    /// With the slash that Apache and nginx insist on.
    fn directory_url(&self, path: &RemotePath) -> String {
        format!("{}/", self.url(path))
    }
}

fn strong_etag(reply: &Reply) -> Option<String> {
    reply
        .header("etag")
        .filter(|etag| etag.starts_with('"'))
        .map(str::to_owned)
}

/// nginx's ETag counts whole seconds, so a fresh file's may yet be shared by the next version.
fn settled_etag(reply: &Reply) -> Option<String> {
    let date = |name: &str| httpdate::parse_http_date(reply.header(name)?).ok();
    let age = date("date")?.duration_since(date("last-modified")?).ok()?;
    strong_etag(reply).filter(|_| age >= Duration::from_secs(2))
}
