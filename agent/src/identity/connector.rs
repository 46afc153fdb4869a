//! HTTP clients that follow the identity folder.
//!
//! Several processes may share an identity folder, and each may have a request on its way. So each
//! HTTP client holds a shared lock on the `identity.pem` that it was made from. A renewal keeps
//! that file under a second name, and no client connects while the file of that name is locked.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use davkeep_certs::{Summary, tls};
use davkeep_client::{Https, Options};
use davkeep_disk::{Error, lock};
use parking_lot::Mutex;
use tokio::sync::watch;
use tower::util::MapFutureLayer;

use super::folder::{Contents, Folder, Version};
use super::renewal;
use crate::failure::ConnectionError;

/// A process that is stopped or stuck must not hold up the others for longer than this.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// Keeps one client for as long as the folder stays the same.
pub(super) struct Connector {
    folder: Folder,
    /// It replaces the invitation's.
    url: Option<String>,
    /// The server's time at one moment, and ours.
    clocks: Mutex<(SystemTime, SystemTime)>,
    loaded: Mutex<Option<Loaded>>,
    changes: watch::Sender<()>,
}

struct Loaded {
    version: Version,
    certificate: Summary,
    connection: Https,
}

impl Connector {
    pub(super) fn new(folder: Folder, url: Option<String>) -> Self {
        Self {
            url,
            clocks: Mutex::new((UNIX_EPOCH, UNIX_EPOCH)),
            folder,
            loaded: Mutex::new(None),
            changes: watch::Sender::new(()),
        }
    }

    pub(super) fn connection(&self) -> Result<Https> {
        self.with_loaded(|loaded| loaded.connection.clone())
    }

    /// Gives up a connection that has gone silent, and tells its users. HTTP/2 would go on using it.
    pub(super) fn reconnect_after(&self, error: &anyhow::Error) {
        if error
            .downcast_ref()
            .is_some_and(|it: &ConnectionError| it.is_silent)
        {
            *self.loaded.lock() = None;
            self.changes.send_replace(());
        }
    }

    /// The time by the server's clock, as far as that is known.
    pub(super) fn now(&self) -> SystemTime {
        let (theirs, ours) = *self.clocks.lock();
        theirs + ours.elapsed().unwrap_or_default()
    }

    pub(super) fn set_time(&self, servers: SystemTime) {
        *self.clocks.lock() = (servers, SystemTime::now());
    }

    /// The server only ends the handshake of an expired certificate, and does not say what to do.
    pub(super) fn explain_expiry(&self, error: anyhow::Error) -> anyhow::Error {
        match self
            .certificate()
            .map(|own| renewal::check_not_expired(&own))
        {
            Ok(Err(expired)) if error.is::<ConnectionError>() => expired,
            _ => error,
        }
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
                Ok(contents) => *slot = Some(Loaded::new(version, contents, self.url.as_deref())?),
                Err(error) if version == self.folder.version() => return Err(error),
                Err(_) => {}
            }
        }
    }
}

impl Loaded {
    fn new(version: Version, contents: Contents, url: Option<&str>) -> Result<Self> {
        // The client owns the lease, and each request owns the client until its reply begins.
        let lease = Arc::new(contents.lease);
        let after_handover = MapFutureLayer::new(move |connecting| {
            let lease = Arc::clone(&lease);
            async move {
                lease.wait_for_predecessor().await;
                IntoFuture::into_future(connecting).await
            }
        });
        let tls = tls::client_of_own_ca(contents.authorities, Some(contents.pair));
        let mut options = with_http2(Options::new(tls));
        options.connect_timeout += LONGEST_WAIT;
        let connection = Https::with(url.unwrap_or(&contents.record.url), options, |builder| {
            // The pool counts a connection as idle while its requests are held, so a time limit
            // would cost a handshake for each of them.
            builder
                .pool_idle_timeout(None)
                .connector_layer(after_handover)
        })?;
        Ok(Self {
            version,
            certificate: contents.certificate,
            connection,
        })
    }
}

/// With HTTP/2, all held requests share one connection.
pub(crate) fn with_http2(mut options: Options) -> Options {
    options.tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    options
}

/// While it exists, this process may still send a request with the certificate in one file.
pub(super) struct Lease {
    file: File,
    replaced: PathBuf,
}

impl Lease {
    pub(super) fn take(pair: &Path) -> Result<Self, Error> {
        let file = File::open(pair).map_err(Error::of("read", pair))?;
        file.lock_shared().map_err(Error::of("lock", pair))?;
        Ok(Self {
            file,
            replaced: replaced_path(pair),
        })
    }

    /// Waits until no process has a lease on the certificate that this one replaced.
    pub(super) async fn wait_for_predecessor(&self) {
        let Ok(replaced) = File::open(&self.replaced) else {
            return;
        };
        let inode = |file: &File| file.metadata().map(|metadata| metadata.ino()).ok();
        if inode(&replaced) == inode(&self.file) {
            return;
        }
        let released = lock::wait(&replaced, "a request with the old certificate");
        let _ = tokio::time::timeout(LONGEST_WAIT, released).await;
    }
}

/// Call it just before `pair` is replaced. A failure risks only a false alarm in the server's log,
/// so it does not stop the renewal.
pub(super) fn begin_handover(pair: &Path) {
    end_handover(pair);
    if let Err(error) = fs::hard_link(pair, replaced_path(pair)) {
        tracing::warn!("{}", Error::of("make a link to", pair)(error));
    }
}

/// Call it when the server has seen the certificate in `pair`.
pub(super) fn end_handover(pair: &Path) {
    let _ = fs::remove_file(replaced_path(pair));
}

fn replaced_path(pair: &Path) -> PathBuf {
    pair.with_added_extension("replaced")
}
