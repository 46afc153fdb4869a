//! One HTTP exchange: credentials, redirects and the idle timeout.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, LOCATION, SERVER};
use http::{HeaderMap, Method, StatusCode};
use reqwest::{Body, Response};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Notify;
use url::Url;

use super::explain;
use crate::remote::content::CHUNK;
use crate::remote::{Content, Error, Patience, Result, Sink};

const MOST_REDIRECTS: usize = 5;
/// The sockets take in this much of an upload at once, and nothing shows us how fast it leaves them.
const SOCKET_BUFFERS: u64 = 4 << 20;
/// So they get the time that they need at this many bytes per second, on top of the idle timeout.
const SLOWEST_UPLOAD: u64 = 100_000;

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
            .user_agent(concat!(
                "terraform-provider-remotefs/",
                env!("CARGO_PKG_VERSION")
            ))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(settings.patience.connect)
            .pool_idle_timeout(Duration::from_secs(20));
        let http = if settings.use_proxy {
            builder
        } else {
            builder.no_proxy()
        }
        .build()
        .map_err(explain::transport)?;
        Ok(Self {
            http,
            password: settings.password,
            patience: settings.patience,
        })
    }

    /// Follows a redirect only to another spelling of the same URL. Anything else may be a sign-in page.
    pub(super) async fn send(&self, request: &Request<'_>) -> Result<Reply> {
        let mut url =
            Url::parse(&request.url).map_err(|error| Error::new(error, "Check base_url."))?;
        for _ in 0..=MOST_REDIRECTS {
            let response = self.send_once(request, url.clone()).await?;
            let target = response
                .headers()
                .get(LOCATION)
                .and_then(|target| url.join(target.to_str().ok()?).ok());
            let Some(target) =
                target.filter(|_| matches!(response.status().as_u16(), 301..=303 | 307 | 308))
            else {
                return Ok(Reply {
                    response,
                    idle: self.patience.idle,
                    names_directory: false,
                });
            };
            let is_same = same_names(&target, &url) && target.query().is_none();
            if is_same && target.path().ends_with('/') && !url.path().ends_with('/') {
                return Ok(Reply {
                    response,
                    idle: self.patience.idle,
                    names_directory: true,
                });
            }
            if target.origin() != url.origin() {
                return Err(Error::new(
                    format!(
                        "the server redirects to another origin, {}",
                        target.origin().ascii_serialization()
                    ),
                    "Credentials and content never follow such a redirect. If you trust that host, put it in base_url.",
                ));
            }
            if !is_same {
                return Err(Error::new(
                    format!("the server redirects to another name, {}", target.path()),
                    "That may be a sign-in page, so nothing was sent there. \
                     Check the credentials. If the files have moved, put their new place in base_url.",
                ));
            }
            url = target;
        }
        Err(Error::new(
            "the server redirects in a circle",
            "Check base_url and the server's configuration.",
        ))
    }

    async fn send_once(&self, request: &Request<'_>, url: Url) -> Result<Response> {
        let builder = self
            .http
            .request(request.method.clone(), url)
            .header(ACCEPT_ENCODING, "identity");
        let mut builder = builder.headers(request.headers.clone());
        if let Some((user, password)) = &self.password {
            builder = builder.basic_auth(user, Some(password.expose_secret()));
        }
        let progress = Arc::new(Notify::new());
        if let Some(content) = request.body {
            // Some servers store a chunked upload as an empty file.
            let progress = Arc::clone(&progress);
            let chunks = content
                .chunks(CHUNK)
                .inspect_ok(move |_| progress.notify_one());
            builder = builder
                .header(CONTENT_LENGTH, content.len())
                .body(Body::wrap_stream(chunks));
        }
        let buffered = request.body.map_or(0, Content::len).min(SOCKET_BUFFERS);
        let longest_silence = self.patience.idle + Duration::from_secs(buffered / SLOWEST_UPLOAD);
        let stalled = async {
            while tokio::time::timeout(longest_silence, progress.notified())
                .await
                .is_ok()
            {}
        };
        let sent = tokio::select! {
            sent = builder.send() => sent.map_err(explain::transport),
            () = stalled => Err(explain::idle(longest_silence)),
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
        Self {
            method,
            url,
            headers: HeaderMap::new(),
            body: None,
        }
    }

    /// A value that no header can hold is left out.
    pub(super) fn header(mut self, name: &'static str, value: &str) -> Self {
        if let Ok(value) = value.parse() {
            self.headers.insert(name, value);
        }
        self
    }

    pub(super) fn body(self, content: &'a Content) -> Self {
        Self {
            body: Some(content),
            ..self
        }
    }
}

impl Reply {
    pub(super) fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    pub(super) fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    pub(super) fn is_from_apache(&self) -> bool {
        self.header(SERVER.as_str())
            .is_some_and(|name| name.starts_with("Apache"))
    }

    pub(super) fn is_from_davkeep(&self) -> bool {
        self.header(SERVER.as_str()) == Some("davkeep")
    }

    pub(super) async fn download(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.refuse_coding()?;
        sink.restart();
        while let Some(chunk) = self.chunk().await? {
            sink.write(&chunk).map_err(|cause| Error::new(cause, ""))?;
        }
        Ok(())
    }

    /// A compressed body is not the file, and we have asked for none.
    pub(super) fn refuse_coding(&self) -> Result<()> {
        let is_plain = |coding: &http::HeaderValue| {
            coding.is_empty() || coding.as_bytes().eq_ignore_ascii_case(b"identity")
        };
        match self
            .headers()
            .get_all(CONTENT_ENCODING)
            .iter()
            .find(|coding| !is_plain(coding))
        {
            None => Ok(()),
            Some(coding) => Err(Error::new(
                format!(
                    "the server sent it with Content-Encoding {coding:?}, although none was accepted"
                ),
                "Turn compression off for this folder, on the server and on any proxy before it.",
            )),
        }
    }

    pub(super) async fn chunk(&mut self) -> Result<Option<Bytes>> {
        let chunk = tokio::time::timeout(self.idle, self.response.chunk()).await;
        chunk
            .map_err(|_| explain::idle(self.idle))?
            .map_err(explain::transport)
    }
}

/// Whether two URLs differ at most in host, encoding and slashes. A proxy may not know its own host.
fn same_names(one: &Url, other: &Url) -> bool {
    crate::remote::RemotePath::from_url(one.path())
        == crate::remote::RemotePath::from_url(other.path())
}
