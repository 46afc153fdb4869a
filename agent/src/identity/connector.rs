//! HTTP clients that follow the identity folder.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use davkeep_certs::{Summary, tls};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;
use tokio::sync::watch;
use tower::util::MapFutureLayer;

use super::folder::{Contents, Folder, Version};
use super::{handover, schedule};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A client of the mTLS listener, with one certificate.
#[derive(Clone)]
pub struct Connection {
    /// It has a connect timeout, but no timeout for a whole request: set that on each request.
    pub client: reqwest::Client,
    /// Without a final slash.
    pub url: String,
}

/// Keeps one client for as long as the folder stays the same.
pub(super) struct Connector {
    folder: Folder,
    loaded: Mutex<Option<Loaded>>,
    changes: watch::Sender<()>,
}

struct Loaded {
    version: Version,
    certificate: Summary,
    connection: Connection,
}

impl Connector {
    pub(super) fn new(folder: Folder) -> Self {
        Self {
            folder,
            loaded: Mutex::new(None),
            changes: watch::Sender::new(()),
        }
    }

    pub(super) fn connection(&self) -> Result<Connection> {
        self.with_loaded(|loaded| {
            schedule::check_not_expired(&loaded.certificate)?;
            Ok(loaded.connection.clone())
        })?
    }

    pub(super) fn certificate(&self) -> Result<Summary> {
        self.with_loaded(|loaded| loaded.certificate.clone())
    }

    pub(super) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// If the folder has changed, this drops the old client and tells its users.
    pub(super) fn refresh(&self) -> Result<()> {
        self.with_loaded(|_| ())
    }

    fn with_loaded<T>(&self, read: impl FnOnce(&Loaded) -> T) -> Result<T> {
        let mut slot = self.loaded.lock();
        loop {
            let version = self.folder.version();
            match &*slot {
                Some(loaded) if loaded.version == version => return Ok(read(loaded)),
                Some(_) => {
                    *slot = None;
                    self.changes.send_replace(());
                }
                None => {}
            }
            // Another process may be replacing the files. What was read counts only if the version
            // is the same afterwards.
            match self.folder.read() {
                Ok(contents) => *slot = Some(Loaded::new(version, contents)?),
                Err(error) if version == self.folder.version() => return Err(error),
                Err(_) => {}
            }
        }
    }
}

impl Loaded {
    fn new(version: Version, contents: Contents) -> Result<Self> {
        // The client owns the lease, and each request owns the client until its reply begins.
        let lease = Arc::new(contents.lease);
        let after_handover = MapFutureLayer::new(move |connecting| {
            let lease = Arc::clone(&lease);
            async move {
                lease.wait_for_predecessor().await;
                IntoFuture::into_future(connecting).await
            }
        });
        let client = client_of(contents.authorities, Some(contents.pair))
            .connector_layer(after_handover)
            .connect_timeout(handover::LONGEST_WAIT + CONNECT_TIMEOUT)
            .build()?;
        Ok(Self {
            version,
            certificate: contents.certificate,
            connection: Connection {
                client,
                url: contents.record.url,
            },
        })
    }
}

/// A client that trusts only `authorities`.
pub(super) fn client_of(
    authorities: Vec<CertificateDer<'static>>,
    pair: Option<CertifiedKey>,
) -> reqwest::ClientBuilder {
    client_builder(tls::client_of_own_ca(authorities, pair))
}

/// Like curl, the client obeys `HTTPS_PROXY` and `NO_PROXY`.
pub(crate) fn client_builder(mut tls: rustls::ClientConfig) -> reqwest::ClientBuilder {
    // With HTTP/2, all held requests share one connection.
    tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .https_only(true)
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("davkeep/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
}
