//! One WebDAV server, and one request to it. Paths here start at the server's root, not at the
//! endpoint's base.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use davkeep_client::{Https, Reply};
use futures_util::TryStreamExt;
use headers::{ContentLength, Header, HeaderMapExt};
use http::{HeaderMap, Method};
use reqwest::Body;
use tokio::sync::{Mutex, Notify};
use url::Url;

use crate::remote::content::{CHUNK_SIZE, Content};
use crate::remote::error::{Error, Result};
use crate::remote::path::RemotePath;
use crate::remote::retry::with_retries;

const MAX_REDIRECTS: usize = 5;
/// The sockets accept this much of an upload at once, and we cannot see how fast they send it.
const SOCKET_BUFFER_SIZE: u64 = 4 << 20;
/// In bytes per second. The sockets get the time that they need at this rate, on top of the idle
/// timeout.
const MIN_UPLOAD_RATE: u64 = 100_000;

pub(super) struct Server {
    pub(super) https: Https,
    /// The directories that are known to exist. The lock is held while one is created, because
    /// some servers fail when two requests create the same directory at once.
    pub(super) known_directories: Mutex<HashSet<RemotePath>>,
}

/// An HTTP request that can be sent more than once.
pub(super) struct Request<'a> {
    method: Method,
    /// The path of its URL.
    url: String,
    headers: HeaderMap,
    body: Option<&'a Content>,
}

impl<'a> Request<'a> {
    pub(super) fn new(method: &str, url: String) -> Self {
        let method = Method::from_bytes(method.as_bytes()).expect("our method names are valid");
        Self {
            method,
            url,
            headers: HeaderMap::new(),
            body: None,
        }
    }

    /// The header is left out if `value` is not valid in one.
    pub(super) fn header(mut self, name: &'static str, value: &str) -> Self {
        if let Ok(value) = value.parse() {
            self.headers.insert(name, value);
        }
        self
    }

    pub(super) fn typed_header(mut self, header: impl Header) -> Self {
        self.headers.typed_insert(header);
        self
    }

    pub(super) fn body(mut self, content: &'a Content) -> Self {
        self.body = Some(content);
        self
    }
}

impl Server {
    pub(super) async fn with_retries<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl FnMut() -> F,
    ) -> Result<T> {
        with_retries(self.https.max_retries, attempt).await
    }

    /// Makes one attempt. It follows a redirect only to another spelling of the same URL. Any other
    /// target may be a sign-in page.
    pub(super) async fn send(&self, request: &Request<'_>) -> Result<Reply> {
        let mut path = request.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let reply = self.send_once(request, &path).await?;
            let Some(target) = redirect_target(&reply).filter(|_| !is_directory_redirect(&reply))
            else {
                return Ok(reply);
            };
            check_redirect(&target, reply.url())?;
            path = target.path().to_owned();
        }
        Err(Error::new(
            "the server redirects in a circle",
            "Check base_url and the server's configuration.",
        ))
    }

    async fn send_once(&self, request: &Request<'_>, path: &str) -> Result<Reply> {
        let mut builder = self.https.request(request.method.clone(), path);
        let mut headers = request.headers.clone();
        let progress = Arc::new(Notify::new());
        if let Some(content) = request.body {
            // Without the length the upload would be chunked. Some servers store that as an empty
            // file.
            headers.typed_insert(ContentLength(content.len()));
            let progress = Arc::clone(&progress);
            let chunks = content
                .chunks(CHUNK_SIZE)
                .inspect_ok(move |_| progress.notify_one());
            builder = builder.body(Body::wrap_stream(chunks));
        }

        let buffered = request.body.map_or(0, Content::len).min(SOCKET_BUFFER_SIZE);
        let limit = self.https.idle_timeout + Duration::from_secs(buffered / MIN_UPLOAD_RATE);
        let stalled = async {
            while tokio::time::timeout(limit, progress.notified())
                .await
                .is_ok()
            {}
            limit
        };
        let outcome = self
            .https
            .send_until(builder.headers(headers), stalled)
            .await;
        // If the local file has changed, that is the real cause of the failure.
        if outcome.is_err()
            && let Some(content) = request.body
        {
            content.check_unchanged().map_err(Error::local)?;
        }
        Ok(outcome?)
    }
}

/// Apache and nginx require the URL of a directory to end with a slash.
pub(super) fn directory_url(path: &RemotePath) -> String {
    format!("{}/", path.to_url())
}

/// Whether the server redirects to the same URL with a final slash, as it does for directories.
pub(super) fn is_directory_redirect(reply: &Reply) -> bool {
    let url = reply.url();
    redirect_target(reply).is_some_and(|target| {
        target.path().ends_with('/') && !url.path().ends_with('/') && has_same_path(&target, url)
    })
}

fn redirect_target(reply: &Reply) -> Option<Url> {
    if !matches!(reply.status().as_u16(), 301..=303 | 307 | 308) {
        return None;
    }
    reply.url().join(reply.header("location")?).ok()
}

fn check_redirect(target: &Url, url: &Url) -> Result<()> {
    if target.origin() != url.origin() {
        let origin = target.origin().ascii_serialization();
        return Err(Error::new(
            format!("the server redirects to another origin, {origin}"),
            "Credentials and content never follow such a redirect. \
             If you trust that host, put it in base_url.",
        ));
    }
    if !has_same_path(target, url) {
        return Err(Error::new(
            format!("the server redirects to another name, {}", target.path()),
            "That may be a sign-in page, so nothing was sent there. \
             Check the credentials. If the files have moved, put their new place in base_url.",
        ));
    }
    Ok(())
}

/// Whether `target` differs from `url` at most in origin, encoding and slashes. The origin does not
/// count here, because a server behind a proxy may not know its own.
fn has_same_path(target: &Url, url: &Url) -> bool {
    target.query().is_none()
        && RemotePath::from_url(target.path()) == RemotePath::from_url(url.path())
}
