use std::sync::Arc;

use super::address::Address;
use super::diagnostics::about_stored_block;
use super::pool::{Api, Clients};
use crate::framework::{Diagnostic, Result};
use crate::remote::{self, Remote, RemotePath};

/// Where a resource is, and the clients that reach it.
#[derive(Clone)]
pub(crate) struct ConnectedPlace {
    pub(crate) remote: Arc<dyn Remote>,
    /// It starts at the endpoint's base.
    pub(crate) path: RemotePath,
    pub(crate) url: String,
    /// Scheme, host and port.
    pub(crate) origin: String,
    server_path: RemotePath,
    api: Option<Arc<Api>>,
    exposes_secrets: bool,
    /// The endpoint is the resource's own block as state has it, not as the configuration does.
    pub(super) is_from_state: bool,
}

impl ConnectedPlace {
    pub(super) fn new(clients: Clients, base: &Address, path: RemotePath) -> Self {
        let address = base.join(&path);
        Self {
            remote: clients.remote,
            path,
            url: address.to_string(),
            origin: address.origin,
            server_path: address.path,
            api: clients.api,
            exposes_secrets: clients.exposes_secrets,
            is_from_state: false,
        }
    }

    /// The place at `path` inside this directory.
    pub(crate) fn below(&self, path: &RemotePath) -> Self {
        Self {
            path: self.path.join(path),
            url: format!("{}{}", self.url, path.to_url()),
            server_path: self.server_path.join(path),
            ..self.clone()
        }
    }

    /// The davkeep API of this endpoint.
    ///
    /// This fails for SFTP. With a WebDAV server other than davkeep, the calls fail instead.
    pub(crate) fn api(&self) -> remote::Result<&Api> {
        self.api.as_deref().ok_or_else(remote::Error::needs_davkeep)
    }

    /// Fails if content would cross a network in the clear, without `allow_insecure_http`.
    pub(crate) fn check_may_send_secret(&self) -> Result<()> {
        if self.exposes_secrets {
            return Err(Diagnostic::error(
                format!("refusing to write {} without TLS", self.url),
                "Its content may be a secret, and anyone on the way could read it. Use https://, \
                 or set allow_insecure_http = true.",
            ));
        }
        Ok(())
    }

    /// The path from the server's root, which is how the API names a file.
    pub(crate) fn server_path(&self) -> String {
        self.server_path.to_string()
    }

    /// Returns a function for `map_err`, which adds what could not be done here.
    pub(crate) fn cannot(&self, action: &str) -> impl FnOnce(remote::Error) -> Diagnostic {
        move |error| {
            let diagnostic = error.about(action, &self.url);
            if self.is_from_state {
                about_stored_block(diagnostic)
            } else {
                diagnostic
            }
        }
    }
}
