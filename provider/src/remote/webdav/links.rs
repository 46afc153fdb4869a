//! davkeep's boot links, the one thing here that is not WebDAV.

use async_trait::async_trait;
use serde_json::json;

use super::client::{Reply, Request};
use super::{Webdav, explain};
use crate::remote::error::Retry;
use crate::remote::{Content, Error, Link, Links, RemotePath, Result};

#[async_trait]
impl Links for Webdav {
    /// A retry may leave a spare link behind. Nobody has its token, and it expires.
    async fn create(
        &self,
        path: &RemotePath,
        ttl: Option<&str>,
        uses: Option<u32>,
    ) -> Result<Link> {
        let wish = json!({ "path": self.base.join(path).to_string(), "ttl": ttl, "uses": uses });
        self.retrying(|| async {
            let mut reply = self.call("POST", "", &wish).await?;
            if reply.status() != 201 {
                return Err(refusal(reply).await);
            }
            let mut body = Vec::new();
            reply.download(&mut body).await?;
            serde_json::from_slice(&body).map_err(|_| Error::needs_davkeep())
        })
        .await
    }

    async fn extend(&self, id: &str, ttl: Option<&str>) -> Result<bool> {
        self.change("PATCH", id, &json!({ "ttl": ttl })).await
    }

    async fn revoke(&self, id: &str, token: &str) -> Result<bool> {
        self.change("DELETE", id, &json!({ "token": token })).await
    }
}

impl Webdav {
    /// False if the link has expired or was revoked.
    async fn change(
        &self,
        method: &'static str,
        id: &str,
        body: &serde_json::Value,
    ) -> Result<bool> {
        self.retrying(|| async {
            let reply = self
                .call(method, &RemotePath::default().child(id).to_url(), body)
                .await?;
            match reply.status().as_u16() {
                200 | 204 => Ok(true),
                404 => Ok(false),
                _ => Err(refusal(reply).await),
            }
        })
        .await
    }

    async fn call(
        &self,
        method: &'static str,
        suffix: &str,
        body: &serde_json::Value,
    ) -> Result<Reply> {
        let body = Content::from(body.to_string().into_bytes());
        let request = Request::new(method, format!("{}/.davkeep/links{suffix}", self.origin));
        self.client
            .send(
                &request
                    .header("content-type", "application/json")
                    .body(&body),
            )
            .await
    }
}

async fn refusal(reply: Reply) -> Error {
    let is_davkeep = reply.is_from_davkeep();
    let error = explain::status(reply).await;
    match error.status {
        Some(409) if is_davkeep => Error::new(
            "the server has no boot listener",
            "Start davkeep with --boot-listen.",
        ),
        _ if is_davkeep || error.retry != Retry::Never || error.status == Some(401) => error,
        _ => Error::needs_davkeep(),
    }
}
