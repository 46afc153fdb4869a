//! The transport of the command line: one attempt, straight to the server.

use std::time::Duration;

use async_trait::async_trait;
use http::StatusCode;
use http::header::CONTENT_TYPE;

use crate::client::{Request, Transport};

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Https {
    client: reqwest::Client,
    origin: String,
}

#[derive(Debug, thiserror::Error)]
pub enum HttpsError {
    #[error("cannot reach the running server")]
    Unreachable(#[from] reqwest::Error),
    /// The server's own explanation.
    #[error("{text}")]
    Refused { status: StatusCode, text: String },
    #[error("the reply is not one that davkeep sends")]
    UnexpectedReply,
}

impl Https {
    /// `origin` is such as `https://localhost:8443`.
    pub fn new(origin: &str, tls: rustls::ClientConfig) -> Result<Self, HttpsError> {
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .no_proxy()
            .timeout(TIMEOUT)
            .build()?;
        Ok(Self {
            client,
            origin: origin.to_owned(),
        })
    }
}

#[async_trait]
impl Transport for Https {
    type Error = HttpsError;

    async fn send(&self, request: &Request) -> Result<Vec<u8>, HttpsError> {
        let url = format!("{}{}", self.origin, request.path);
        let response = self
            .client
            .request(request.method.clone(), url)
            .header(CONTENT_TYPE, "application/json")
            .body(request.body.clone())
            .send()
            .await?;
        let status = response.status();
        if !status.is_success() {
            let text = response.text().await?.trim().to_owned();
            return Err(HttpsError::Refused { status, text });
        }
        Ok(response.bytes().await?.into())
    }

    fn is_not_found(error: &HttpsError) -> bool {
        matches!(error, HttpsError::Refused { status, .. } if *status == StatusCode::NOT_FOUND)
    }

    fn unexpected_reply() -> HttpsError {
        HttpsError::UnexpectedReply
    }
}
