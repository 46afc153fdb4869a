//! One HTTP exchange: credentials, redirects and the idle timeout.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::header::{CONTENT_LENGTH, LOCATION, SERVER};
use http::{HeaderMap, Method, StatusCode};
use reqwest::{Body, Response};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Notify;
use url::Url;

use super::explain;
use crate::remote::content::CHUNK;
use crate::remote::{Content, Error, Patience, Result, Sink};

const MOST_REDIRECTS: usize = 5;

/// How to reach one WebDAV server, and who we are to it.
pub(crate) struct Settings {
    pub(crate) tls: rustls::ClientConfig,
    pub(crate) password: Option<(String, SecretString)>,
    pub(crate) patience: Patience,
    pub(crate) use_proxy: bool,
}

pub(super) struct Client {
    http: reqwest::Client,
    password: Option<(String, SecretString)>,
    pub(super) patience: Patience,
}

pub(super) struct Request<'a> {
    pub(super) method: Method,
    pub(super) url: String,
    pub(super) headers: HeaderMap,
    pub(super) body: Option<&'a Content>,
}

pub(super) struct Reply {
    response: Response,
    idle: Duration,
    /// The server sent us on to the same address with a slash, as it does for directories.
    pub(super) names_directory: bool,
}

impl Client {
    pub(super) fn new(settings: Settings) -> Result<Self> {
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(settings.tls)
            .user_agent(concat!("terraform-provider-remotefs/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(settings.patience.connect)
            .pool_idle_timeout(Duration::from_secs(20));
        let http = if settings.use_proxy { builder } else { builder.no_proxy() }.build().map_err(explain::transport)?;
        Ok(Self { http, password: settings.password, patience: settings.patience })
    }

    /// Follows redirects within the origin, keeping the method. No credential goes anywhere else.
    pub(super) async fn send(&self, request: &Request<'_>) -> Result<Reply> {
        let mut url = Url::parse(&request.url).map_err(|error| Error::new(error, "Check base_url."))?;
        for _ in 0..=MOST_REDIRECTS {
            let response = self.send_once(request, url.clone()).await?;
            let target = response.headers().get(LOCATION).and_then(|target| url.join(target.to_str().ok()?).ok());
            let target = target.filter(|_| matches!(response.status().as_u16(), 301 | 302 | 307 | 308));
            let names_directory = target.as_ref().is_some_and(|it| it.path().ends_with('/') && same_names(it, &url))
                && !url.path().ends_with('/');
            match target {
                Some(target) if !names_directory && target.origin() == url.origin() => url = target,
                Some(target) if !names_directory => {
                    return Err(Error::new(
                        format!("the server redirects to another origin, {}", target.origin().ascii_serialization()),
                        "Credentials and content never follow such a redirect. If you trust that host, put it in base_url.",
                    ));
                }
                _ => return Ok(Reply { response, idle: self.patience.idle, names_directory }),
            }
        }
        Err(Error::new("the server redirects in a circle", "Check base_url and the server's configuration."))
    }

    async fn send_once(&self, request: &Request<'_>, url: Url) -> Result<Response> {
        let mut builder = self.http.request(request.method.clone(), url).headers(request.headers.clone());
        if let Some((user, password)) = &self.password {
            builder = builder.basic_auth(user, Some(password.expose_secret()));
        }
        let progress = Arc::new(Notify::new());
        if let Some(content) = request.body {
            // Some servers store a chunked upload as an empty file.
            let progress = Arc::clone(&progress);
            let chunks = content.chunks(CHUNK).inspect_ok(move |_| progress.notify_one());
            builder = builder.header(CONTENT_LENGTH, content.len()).body(Body::wrap_stream(chunks));
        }
        let stalled = async { while tokio::time::timeout(self.patience.idle, progress.notified()).await.is_ok() {} };
        let sent = tokio::select! {
            sent = builder.send() => sent.map_err(explain::transport),
            () = stalled => Err(explain::idle(self.patience.idle)),
        };
        match request.body.filter(|_| sent.is_err()).map(Content::verify) {
            Some(Err(cause)) => Err(Error::local(cause)),
            _ => sent,
        }
    }
}

impl<'a> Request<'a> {
    pub(super) fn new(method: &'static str, url: String) -> Self {
        let method = Method::from_bytes(method.as_bytes()).expect("our method names are valid");
        Self { method, url, headers: HeaderMap::new(), body: None }
    }

    /// A value that no header can hold is left out.
    pub(super) fn header(mut self, name: &'static str, value: &str) -> Self {
        if let Ok(value) = value.parse() {
            self.headers.insert(name, value);
        }
        self
    }

    pub(super) fn body(self, content: &'a Content) -> Self {
        Self { body: Some(content), ..self }
    }
}

impl Reply {
    pub(super) fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    pub(super) fn is_from_davkeep(&self) -> bool {
        self.header(SERVER.as_str()) == Some("davkeep")
    }

    pub(super) async fn download(&mut self, sink: &mut dyn Sink) -> Result<()> {
        sink.restart();
        while let Some(chunk) = self.chunk().await? {
            sink.write(&chunk).map_err(|cause| Error::new(cause, ""))?;
        }
        Ok(())
    }

    pub(super) async fn chunk(&mut self) -> Result<Option<Bytes>> {
        let chunk = tokio::time::timeout(self.idle, self.response.chunk()).await;
        chunk.map_err(|_| explain::idle(self.idle))?.map_err(explain::transport)
    }
}

/// Whether two URLs differ at most in host, encoding and slashes. A proxy may not know its own host.
fn same_names(one: &Url, other: &Url) -> bool {
    crate::remote::RemotePath::from_url(one.path()) == crate::remote::RemotePath::from_url(other.path())
}
