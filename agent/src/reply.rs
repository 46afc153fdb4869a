//! Reads the server's replies, and says what its failures mean.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use reqwest::Response;

/// How long a reply may make no progress.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REFUSAL_BYTES: usize = 64 << 10;
const MAX_REASON_CHARS: usize = 500;

/// A reply with a status that the caller cannot use.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) status: StatusCode,
    /// The server's own words, on one line.
    pub(crate) reason: String,
}

/// No whole reply came.
#[derive(Debug, thiserror::Error)]
#[error("{cause}; {advice}")]
pub(crate) struct ConnectionError {
    pub(crate) cause: String,
    pub(crate) advice: &'static str,
}

impl Refusal {
    pub(crate) async fn read(response: Response) -> Self {
        let status = response.status();
        let content_type = response.headers().get(CONTENT_TYPE);
        // An error page in HTML says no more than its status.
        let is_page = content_type.is_some_and(|value| value.as_bytes().starts_with(b"text/html"));
        let mut text = Vec::new();
        if !is_page {
            text = body(response, MAX_REFUSAL_BYTES).await.unwrap_or_default();
        }
        let reason = String::from_utf8_lossy(&text);
        let reason = reason.trim().replace(char::is_control, " ");
        Self { status, reason }
    }

    /// Whether the server has turned down the invitation or the certificate itself.
    pub(crate) fn is_of_credentials(&self) -> bool {
        [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&self.status)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the server answered {}", self.status)?;
        if !self.reason.is_empty() {
            let reason: String = self.reason.chars().take(MAX_REASON_CHARS).collect();
            write!(f, ": {reason}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Refusal {}

impl ConnectionError {
    pub(crate) fn timed_out() -> Self {
        Self {
            cause: "the server has stopped answering".to_owned(),
            advice: "check it and the network",
        }
    }
}

/// The next piece of a reply's body. A body that is cut short is an error.
pub(crate) async fn chunk(response: &mut Response) -> Result<Option<Bytes>, ConnectionError> {
    match tokio::time::timeout(IDLE_TIMEOUT, response.chunk()).await {
        Ok(chunk) => chunk.map_err(explain),
        Err(_) => Err(ConnectionError::timed_out()),
    }
}

pub(crate) async fn body(mut response: Response, limit: usize) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = chunk(&mut response).await? {
        body.extend_from_slice(&chunk);
        ensure!(
            body.len() <= limit,
            "the reply is longer than {limit} bytes"
        );
    }
    Ok(body)
}

/// Says what a failure of the connection means. HTTP/2 passes on only the text of a TLS alert.
pub(crate) fn explain(error: reqwest::Error) -> ConnectionError {
    let error = anyhow::Error::from(error);
    let cause = error.root_cause().to_string();
    let advice = if cause.contains("CertificateRevoked") {
        "this host's certificate is revoked, so enrol again with a new invitation"
    } else if cause.contains("received fatal alert") {
        "the server does not accept this host's certificate. If its log shows that the certificate \
         or its CA has ended, enrol again with a new invitation"
    } else if cause.contains("UnknownIssuer") {
        "the server's certificate is not from a CA that this host knows. If that CA was retired, \
         enrol with a new invitation"
    } else if cause.contains("invalid peer certificate") {
        "check this host's clock, and the server's `--url`"
    } else {
        "check that the server runs and can be reached, and try again"
    };
    ConnectionError { cause, advice }
}
