//! The back ends that have been made so far. Resources with equal blocks share one.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;

use super::address::Address;
use super::sftp::{self, SftpBlock};
use super::webdav::{self, WebdavBlock};
use crate::framework::{Attr, Result};
use crate::remote::Remote;
use crate::remote::sftp::{Connection, Sftp};
use crate::remote::webdav::ApiTransport;

/// A client of davkeep's API on an endpoint's server.
pub(crate) type Api = davkeep_client::Client<ApiTransport>;

/// The clients of one endpoint.
#[derive(Clone)]
pub(super) struct Clients {
    pub(super) remote: Arc<dyn Remote>,
    /// `None` for SFTP.
    pub(super) api: Option<Arc<Api>>,
    /// They use plain HTTP across a network, and `allow_insecure_http` is not set.
    pub(super) exposes_secrets: bool,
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
    pub(super) fn webdav(&self, block: &WebdavBlock, base: &Address) -> Result<Clients> {
        get_or_create(&self.webdav, block, || {
            let webdav = webdav::connect(block, base)?;
            Ok(Clients {
                api: Some(Arc::new(Api::new(webdav.api_transport()))),
                remote: Arc::new(webdav),
                exposes_secrets: block.exposes_secrets(base),
            })
        })
    }

    pub(super) fn sftp(&self, block: &SftpBlock, base: &Address) -> Result<Clients> {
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
