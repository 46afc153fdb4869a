//! One WebDAV server. Paths here start at the server's root, not at the endpoint's base.

use std::collections::HashSet;

use tokio::sync::Mutex;

use super::client::{Client, ClientConfig};
use super::reply::Reply;
use super::request::Request;
use crate::remote::error::Result;
use crate::remote::path::RemotePath;
use crate::remote::retry::with_retries;

pub(super) struct Server {
    client: Client,
    /// Scheme, host and port.
    pub(super) origin: String,
    /// The directories that are known to exist. The lock is held while one is created, because
    /// some servers fail when two requests create the same directory at once.
    pub(super) known_directories: Mutex<HashSet<RemotePath>>,
}

impl Server {
    pub(super) fn new(origin: String, config: ClientConfig) -> Result<Self> {
        Ok(Self {
            client: Client::new(config)?,
            origin,
            known_directories: Mutex::default(),
        })
    }

    /// Sends a request, without retries.
    pub(super) async fn send(&self, request: &Request<'_>) -> Result<Reply> {
        self.client.send(request).await
    }

    pub(super) async fn with_retries<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl FnMut() -> F,
    ) -> Result<T> {
        with_retries(self.client.timeouts.max_retries, attempt).await
    }

    pub(super) fn url(&self, path: &RemotePath) -> String {
        format!("{}{}", self.origin, path.to_url())
    }

    /// Apache and nginx require the URL of a directory to end with a slash.
    pub(super) fn directory_url(&self, path: &RemotePath) -> String {
        format!("{}/", self.url(path))
    }
}
