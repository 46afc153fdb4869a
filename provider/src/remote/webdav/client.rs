//! One HTTP exchange: credentials, redirects and the idle timeout.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use headers::{ContentLength, HeaderMapExt};
use http::header::{ACCEPT_ENCODING, LOCATION};
use reqwest::{Body, Response};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Notify;
use url::Url;

use super::explain;
use super::reply::Reply;
use super::request::Request;
use crate::remote::content::{CHUNK_SIZE, Content};
use crate::remote::error::{Error, Result};
use crate::remote::path::RemotePath;
use crate::remote::retry::Timeouts;

const USER_AGENT: &str = concat!("terraform-provider-remotefs/", env!("CARGO_PKG_VERSION"));
const MAX_REDIRECTS: usize = 5;
/// The sockets accept this much of an upload at once, and we cannot see how fast they send it.
const SOCKET_BUFFER_SIZE: u64 = 4 << 20;
/// In bytes per second. The sockets get the time that they need at this rate, on top of the idle
/// timeout.
const MIN_UPLOAD_RATE: u64 = 100_000;

/// How to reach one WebDAV server, and how to authenticate to it.
pub(crate) struct ClientConfig {
    pub(crate) tls: rustls::ClientConfig,
    /// The username and the password.
    pub(crate) basic_auth: Option<(String, SecretString)>,
    pub(crate) timeouts: Timeouts,
    pub(crate) use_proxy: bool,
}

pub(super) struct Client {
    http: reqwest::Client,
    basic_auth: Option<(String, SecretString)>,
    pub(super) timeouts: Timeouts,
}

impl Client {
    pub(super) fn new(config: ClientConfig) -> Result<Self> {
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(config.tls)
            .user_agent(USER_AGENT)
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(config.timeouts.connect)
            .pool_idle_timeout(Duration::from_secs(20));
        if !config.use_proxy {
            builder = builder.no_proxy();
        }
        Ok(Self {
            http: builder.build().map_err(explain::transport)?,
            basic_auth: config.basic_auth,
            timeouts: config.timeouts,
        })
    }

    /// Follows a redirect only to another spelling of the same URL. Any other target may be a
    /// sign-in page.
    pub(super) async fn send(&self, request: &Request<'_>) -> Result<Reply> {
        let mut url =
            Url::parse(&request.url).map_err(|error| Error::new(error, "Check base_url."))?;
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send_once(request, url.clone()).await?;
            let target = redirect_target(&response, &url);
            let mut reply = Reply::new(response, self.timeouts.idle);
            let Some(target) = target else {
                return Ok(reply);
            };
            let adds_slash = target.path().ends_with('/') && !url.path().ends_with('/');
            if adds_slash && has_same_path(&target, &url) {
                reply.is_directory_redirect = true;
                return Ok(reply);
            }
            check_redirect(&target, &url)?;
            url = target;
        }
        Err(Error::new(
            "the server redirects in a circle",
            "Check base_url and the server's configuration.",
        ))
    }

    async fn send_once(&self, request: &Request<'_>, url: Url) -> Result<Response> {
        let mut builder = self
            .http
            .request(request.method.clone(), url)
            .header(ACCEPT_ENCODING, "identity");
        if let Some((username, password)) = &self.basic_auth {
            builder = builder.basic_auth(username, Some(password.expose_secret()));
        }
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
        let idle_timeout = self.timeouts.idle + Duration::from_secs(buffered / MIN_UPLOAD_RATE);
        let stalled = wait_for_stall(&progress, idle_timeout);
        let outcome = tokio::select! {
            outcome = builder.headers(headers).send() => outcome.map_err(explain::transport),
            () = stalled => Err(explain::idle_timeout(idle_timeout)),
        };
        // If the local file has changed, that is the real cause of the failure.
        if outcome.is_err()
            && let Some(content) = request.body
        {
            content.check_unchanged().map_err(Error::local)?;
        }
        outcome
    }
}

/// Returns once there has been no progress for `limit`.
async fn wait_for_stall(progress: &Notify, limit: Duration) {
    loop {
        let waited = tokio::time::timeout(limit, progress.notified()).await;
        if waited.is_err() {
            return;
        }
    }
}

fn redirect_target(response: &Response, url: &Url) -> Option<Url> {
    if !matches!(response.status().as_u16(), 301..=303 | 307 | 308) {
        return None;
    }
    let location = response.headers().get(LOCATION)?.to_str().ok()?;
    url.join(location).ok()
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
