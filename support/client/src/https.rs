//! One exchange with a server: the proxy, the login, the timeouts, and reading the reply.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, SERVER};
use http::{HeaderMap, Method, StatusCode};
use reqwest::{ClientBuilder, RequestBuilder, Response};
use secrecy::{ExposeSecret, SecretString};
use url::{Host, Url};

use crate::error::{Error, Refusal, Result};
use crate::routes;

const CLOCK_TOLERANCE: Duration = Duration::from_secs(2);
const MAX_REASON_CHARS: usize = 500;

/// How to reach one server, and how to authenticate to it.
pub struct Options {
    /// Its `alpn_protocols` decide whether HTTP/2 is used.
    pub tls: rustls::ClientConfig,
    /// The username and the password.
    pub login: Option<(String, SecretString)>,
    pub connect_timeout: Duration,
    /// How long an exchange may make no progress.
    pub idle_timeout: Duration,
    pub max_retries: usize,
}

/// A client of one server. Clones share their connections. It follows no redirect.
#[derive(Clone)]
pub struct Https {
    http: reqwest::Client,
    url: String,
    login: Option<(String, SecretString)>,
    pub idle_timeout: Duration,
    pub max_retries: usize,
}

/// A response whose body is read under the idle timeout.
pub struct Reply {
    response: Response,
    idle_timeout: Duration,
}

impl Options {
    /// No login, and no retries.
    pub fn new(tls: rustls::ClientConfig) -> Self {
        Self {
            tls,
            login: None,
            connect_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(30),
            max_retries: 0,
        }
    }
}

impl Https {
    /// Paths start from `url`. Like curl, the client obeys `HTTPS_PROXY` and `NO_PROXY`.
    pub fn new(url: &str, options: Options) -> Result<Self> {
        Self::with(url, options, |builder| builder)
    }

    /// Like [`new`](Self::new), for a caller with more to say about its connections.
    pub fn with(
        url: &str,
        options: Options,
        adjust: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> Result<Self> {
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(options.tls)
            .user_agent(concat!("davkeep/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(options.connect_timeout)
            .pool_idle_timeout(Duration::from_secs(20));
        if bypasses_proxy(url) {
            builder = builder.no_proxy();
        }
        Ok(Self {
            http: adjust(builder).build()?,
            url: url.trim_end_matches('/').to_owned(),
            login: options.login,
            idle_timeout: options.idle_timeout,
            max_retries: options.max_retries,
        })
    }

    /// It has no final slash.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// `path` starts with a slash, and is percent-encoded.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        let request = request.header(ACCEPT_ENCODING, "identity");
        match &self.login {
            Some((name, password)) => request.basic_auth(name, Some(password.expose_secret())),
            None => request,
        }
    }

    /// Makes one attempt. `wait` is how long the server may hold the request.
    pub async fn send(&self, request: RequestBuilder, wait: Duration) -> Result<Reply> {
        let stalled = async {
            tokio::time::sleep(wait + self.idle_timeout).await;
            wait + self.idle_timeout
        };
        self.send_until(request, stalled).await
    }

    /// Makes one attempt, and gives up when `stalled` tells how long it has waited in vain.
    pub async fn send_until(
        &self,
        request: RequestBuilder,
        stalled: impl Future<Output = Duration>,
    ) -> Result<Reply> {
        tokio::select! {
            response = request.send() => Ok(Reply {
                response: response?,
                idle_timeout: self.idle_timeout,
            }),
            waited = stalled => Err(Error::Idle(waited)),
        }
    }
}

impl Reply {
    pub fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    /// The first header of that name, because a proxy may have added a second.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers().get(name)?.to_str().ok()
    }

    pub fn url(&self) -> &Url {
        self.response.url()
    }

    pub fn is_from_davkeep(&self) -> bool {
        self.header(SERVER.as_str()) == Some("davkeep") || self.header(routes::ERROR).is_some()
    }

    /// Whether the file's next version is sure to get another ETag. nginx's counts whole seconds.
    pub fn has_settled_etag(&self) -> bool {
        let date = |name| httpdate::parse_http_date(self.header(name)?).ok();
        let age = || date("date")?.duration_since(date("last-modified")?).ok();
        age().is_some_and(|age| age >= Duration::from_secs(2))
    }

    /// The server's time. The header has whole seconds, so our own clock counts if it is near.
    pub fn time(&self) -> SystemTime {
        let ours = SystemTime::now();
        let date = self
            .header("date")
            .and_then(|date| httpdate::parse_http_date(date).ok());
        let near = ours - CLOCK_TOLERANCE..ours + CLOCK_TOLERANCE;
        date.filter(|date| !near.contains(date)).unwrap_or(ours)
    }

    /// The mode of the file, if the server tells it.
    pub fn mode(&self) -> Option<u32> {
        u32::from_str_radix(self.header(routes::MODE)?, 8).ok()
    }

    /// The next piece of the body. One that is cut short or compressed is an error.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        for coding in self.headers().get_all(CONTENT_ENCODING) {
            let coding = String::from_utf8_lossy(coding.as_bytes());
            if !coding.is_empty() && !coding.eq_ignore_ascii_case("identity") {
                return Err(Error::Compressed(coding.into_owned()));
            }
        }
        match tokio::time::timeout(self.idle_timeout, self.response.chunk()).await {
            Ok(chunk) => Ok(chunk?),
            Err(_) => Err(Error::Idle(self.idle_timeout)),
        }
    }

    /// The whole body, unless it has more than `limit` bytes.
    pub async fn body(&mut self, limit: usize) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() > limit {
                return Err(Error::TooLarge(limit));
            }
        }
        Ok(body)
    }

    /// The error for a status that the caller did not expect.
    pub async fn into_error(mut self) -> Error {
        let mut reason = None;
        if self.is_from_davkeep() {
            let body = self.body(1 << 20).await.unwrap_or_default();
            let line = String::from_utf8_lossy(&body).replace(char::is_control, " ");
            let line: String = line.trim().chars().take(MAX_REASON_CHARS).collect();
            reason = Some(line).filter(|line| !line.is_empty());
        }
        Error::Refused(Box::new(Refusal {
            status: self.status(),
            headers: self.headers().clone(),
            reason,
        }))
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

fn bypasses_proxy(url: &str) -> bool {
    // A proxy would carry it off this machine, in the clear.
    let is_plain_loopback =
        Url::parse(url).is_ok_and(|url| url.scheme() == "http" && is_loopback(&url));
    // reqwest applies `NO_PROXY=*` only to host names, and not to addresses.
    let hosts = std::env::var("NO_PROXY").or_else(|_| std::env::var("no_proxy"));
    is_plain_loopback || hosts.is_ok_and(|hosts| hosts.split(',').any(|host| host.trim() == "*"))
}
