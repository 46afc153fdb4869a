//! The clients that reach a resource. Resources with equal blocks share them.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;

use super::address::EndpointUrl;
use super::diagnostics::about_stored_block;
use super::sftp::{self, SftpBlock};
use super::webdav::{self, WebdavBlock};
use crate::framework::{Attr, Diagnostic, Result};
use crate::remote::sftp::{Connection, Sftp};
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
    pub(super) fn new(clients: Clients, base: &EndpointUrl, path: RemotePath) -> Self {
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

/// A client of davkeep's API on an endpoint's server.
pub(crate) type Api = davkeep_client::Api<remote::Error>;

/// The clients of one endpoint.
#[derive(Clone)]
pub(super) struct Clients {
    remote: Arc<dyn Remote>,
    /// `None` for SFTP.
    api: Option<Arc<Api>>,
    /// They use plain HTTP across a network, and `allow_insecure_http` is not set.
    exposes_secrets: bool,
}

/// Each key is a completed block.
#[derive(Default)]
pub(super) struct Pool {
    webdav: Cache<WebdavBlock, Clients>,
    sftp: Cache<SftpBlock, Clients>,
    /// Blocks that differ only in `base_path` share a connection.
    ssh: Cache<SftpBlock, Arc<Connection>>,
}

type Cache<K, V> = Mutex<HashMap<K, V>>;

impl Pool {
    pub(super) fn webdav(&self, block: &WebdavBlock, base: &EndpointUrl) -> Result<Clients> {
        get_or_create(&self.webdav, block, || {
            let webdav = webdav::connect(block, base)?;
            Ok(Clients {
                api: Some(Arc::new(webdav.api())),
                remote: Arc::new(webdav),
                exposes_secrets: block.exposes_secrets(base),
            })
        })
    }

    pub(super) fn sftp(&self, block: &SftpBlock, base: &EndpointUrl) -> Result<Clients> {
        get_or_create(&self.sftp, block, || {
            let connection = self.ssh_connection(block)?;
            Ok(Clients {
                remote: Arc::new(Sftp::new(connection, base.path.clone())),
                api: None,
                exposes_secrets: false,
            })
        })
    }

    fn ssh_connection(&self, block: &SftpBlock) -> Result<Arc<Connection>> {
        let block = SftpBlock {
            base_path: Attr::Null,
            ..block.clone()
        };
        get_or_create(&self.ssh, &block, || sftp::connect(&block).map(Arc::new))
    }
}

fn get_or_create<K: Clone + Eq + Hash, V: Clone>(
    cache: &Cache<K, V>,
    key: &K,
    create: impl FnOnce() -> Result<V>,
) -> Result<V> {
    let mut cache = cache.lock();
    if let Some(value) = cache.get(key) {
        return Ok(value.clone());
    }
    let value = create()?;
    cache.insert(key.clone(), value.clone());
    Ok(value)
}
