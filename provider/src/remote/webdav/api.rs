//! Carries the calls of davkeep's API over the WebDAV client, with its credentials and retries.

use std::sync::Arc;

use async_trait::async_trait;
use davkeep_client::{Transport, routes};
use headers::ContentType;

use super::reply::Reply;
use super::request::Request;
use super::server::Server;
use super::status;
use crate::remote::content::Content;
use crate::remote::error::{Error, Result};

pub(crate) struct ApiTransport {
    server: Arc<Server>,
}

impl ApiTransport {
    pub(super) fn new(server: Arc<Server>) -> Self {
        Self { server }
    }

    async fn send_once(&self, call: &davkeep_client::Request) -> Result<Vec<u8>> {
        let url = format!("{}{}", self.server.origin, call.path);
        let json = Content::from(call.body.clone());
        let mut request = Request::new(call.method.as_str(), url);
        if !call.body.is_empty() {
            request = request.typed_header(ContentType::json()).body(&json);
        }
        let mut reply = self.server.send(&request).await?;
        if !matches!(reply.status().as_u16(), 200 | 201 | 204) {
            return Err(explain_failure(&call.path, reply).await);
        }
        let mut body = Vec::new();
        reply.download(&mut body).await?;
        Ok(body)
    }
}

#[async_trait]
impl Transport for ApiTransport {
    type Error = Error;

    async fn send(&self, call: &davkeep_client::Request) -> Result<Vec<u8>> {
        self.server.with_retries(|| self.send_once(call)).await
    }

    fn is_not_found(error: &Error) -> bool {
        error.status == Some(404)
    }

    fn unexpected_reply() -> Error {
        Error::needs_davkeep()
    }
}

async fn explain_failure(path: &str, reply: Reply) -> Error {
    let is_from_davkeep = reply.is_from_davkeep();
    let error = status::explain(reply).await;
    let is_about_identities = routes::below(routes::IDENTITIES, path).is_some();
    if !is_from_davkeep {
        // A temporary failure or a 401 may come from a proxy in front of davkeep.
        if error.is_temporary() || error.status == Some(401) {
            return error;
        }
        // Only davkeep's own 404 says that it does not know an identity.
        return Error {
            status: error.status.filter(|_| !is_about_identities),
            ..Error::needs_davkeep()
        };
    }
    match error.status {
        Some(409) if error.advice.contains("--boot-listen") => Error::new(
            "the server has no boot listener",
            "Start davkeep with --boot-listen.",
        ),
        // The usual advice for a conflict is about files.
        Some(409) => Error {
            advice: error.advice.lines().next().unwrap_or_default().to_owned(),
            ..error
        },
        _ => error,
    }
}
