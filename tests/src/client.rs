//! An HTTPS client that can also send malformed requests.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use davkeep::Connection;
use davkeep_certs::tls;
use reqwest::blocking::{Body, RequestBuilder};
use reqwest::header::HeaderMap;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

/// An HTTPS client for one server. It keeps its connections and TLS sessions.
#[derive(Clone)]
pub struct Client {
    pub url: String,
    tls: ClientConfig,
    http: reqwest::blocking::Client,
}

pub type Stream = StreamOwned<ClientConnection, TcpStream>;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub version: reqwest::Version,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Client {
    pub fn admin(connection: &Connection) -> Self {
        Self::new(
            &connection.url,
            &connection.ca,
            Some((&connection.client_cert, &connection.client_key)),
        )
    }

    pub fn new(url: &str, ca: &Path, pair: Option<(&Path, &Path)>) -> Self {
        Self::with_tls(
            url,
            tls::client_from_files(ca, pair).expect("the files are good"),
        )
    }

    pub fn http2(&self) -> Self {
        self.offering("h2")
    }

    /// A client that offers only this ALPN protocol.
    pub fn offering(&self, protocol: &str) -> Self {
        let mut tls = self.tls.clone();
        tls.alpn_protocols = vec![protocol.into()];
        Self::with_tls(&self.url, tls)
    }

    /// A client with the same credentials and TLS sessions, which makes new connections to `url`.
    pub fn at(&self, url: &str) -> Self {
        Self::with_tls(url, self.tls.clone())
    }

    pub fn request(&self, method: &str, path: &str, headers: &[(&str, &str)]) -> RequestBuilder {
        let request = self.http.request(
            method.parse().expect("it is a method"),
            format!("{}{path}", self.url),
        );
        headers.iter().fold(request, |request, (name, value)| {
            request.header(*name, value.as_bytes())
        })
    }

    pub fn try_send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl Into<Body>,
    ) -> reqwest::Result<Reply> {
        let response = self.request(method, path, headers).body(body).send()?;
        let status = response.status().as_u16();
        let version = response.version();
        let headers = response.headers().clone();
        Ok(Reply {
            status,
            version,
            headers,
            body: response.bytes()?.into(),
        })
    }

    #[track_caller]
    pub fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl Into<Body>,
    ) -> Reply {
        self.try_send(method, path, headers, body)
            .expect("the server answers")
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], "")
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: impl Into<Body>) -> Reply {
        self.send("PUT", path, &[], body)
    }

    /// The status of a request without a body.
    #[track_caller]
    pub fn status(&self, method: &str, path: &str, headers: &[(&str, &str)]) -> u16 {
        self.send(method, path, headers, "").status
    }

    /// Whether the server speaks HTTP to this client at all. A server that hangs or is gone fails the test.
    #[track_caller]
    pub fn is_admitted(&self) -> bool {
        let Err(error) = self.try_send("OPTIONS", "/", &[], "") else {
            return true;
        };
        let is_listening = TcpStream::connect(self.url.trim_start_matches("https://")).is_ok();
        assert!(
            is_listening && !error.is_timeout(),
            "this is no refusal: {error:?}"
        );
        false
    }

    /// A TLS connection, for requests that a well-behaved client cannot make.
    pub fn connect(&self) -> io::Result<Stream> {
        let address = self.url.trim_start_matches("https://");
        let host = address.rsplit_once(':').unwrap_or_default().0.to_owned();
        let session = ClientConnection::new(
            Arc::new(self.tls.clone()),
            host.try_into().map_err(io::Error::other)?,
        );
        let socket = TcpStream::connect(address)?;
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        let mut stream = StreamOwned::new(session.map_err(io::Error::other)?, socket);
        stream.conn.complete_io(&mut stream.sock)?;
        Ok(stream)
    }

    /// A new connection on which `bytes` have been sent as they are.
    #[track_caller]
    pub fn begin(&self, bytes: impl AsRef<[u8]>) -> Stream {
        let mut stream = self.connect().expect("the server lets it in");
        stream
            .write_all(bytes.as_ref())
            .and_then(|()| stream.flush())
            .expect("the server takes the bytes");
        stream
    }

    /// Sends bytes as they are, and returns what comes until the server hangs up.
    pub fn raw(&self, request: impl AsRef<[u8]>) -> String {
        let mut answer = Vec::new();
        // However the connection ends, what came before is the answer.
        let _ = self.connect().and_then(|mut stream| {
            stream.write_all(request.as_ref())?;
            stream.read_to_end(&mut answer)
        });
        String::from_utf8_lossy(&answer).into_owned()
    }

    pub fn with_tls(url: &str, tls: ClientConfig) -> Self {
        let http = reqwest::blocking::Client::builder()
            .tls_backend_preconfigured(tls.clone())
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .timeout(Duration::from_secs(300));
        Self {
            url: url.to_owned(),
            tls,
            http: http.build().expect("the client can be built"),
        }
    }
}

/// Returns what arrives until the connection ends. A reset counts as an end, not as an error.
pub fn read_until_closed(mut stream: Stream) -> String {
    let mut answer = Vec::new();
    let _ = stream.read_to_end(&mut answer);
    String::from_utf8_lossy(&answer).into_owned()
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).expect("the body is JSON")
    }

    /// The value of a header, which is empty if the header is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    }

    /// Asserts the status, and shows the body if it is another.
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text());
        self
    }
}
