//! The handle of a running server.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::{fmt, fs};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::folders::Folders;
use super::reload::Reloader;
use crate::error::Result;
use crate::net::Shared;
use crate::state::Connection;

/// A running server. Dropping it stops it, and removes its temporary folders.
pub struct Server {
    pub(super) connection: Connection,
    pub(super) address: SocketAddr,
    pub(super) boot_address: Option<SocketAddr>,
    pub(super) ready_file: Option<PathBuf>,
    pub(super) shared: Arc<Shared>,
    pub(super) reloader: Arc<Mutex<Reloader>>,
    pub(super) stop: CancellationToken,
    /// The thread that owns the runtimes. It is `None` only during the drop.
    pub(super) thread: Option<JoinHandle<()>>,
    /// This is the last field, so that temporary folders are removed after all that uses them.
    pub(super) folders: Folders,
}

impl Server {
    /// The WebDAV address, without a final slash.
    pub fn url(&self) -> &str {
        &self.connection.url
    }

    /// The address and `admin`'s credentials.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// The socket that the server listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// The socket of the boot listener, if there is one.
    pub fn boot_addr(&self) -> Option<SocketAddr> {
        self.boot_address
    }

    /// The folder that is served.
    pub fn root(&self) -> &Path {
        &self.folders.root
    }

    /// The state folder.
    pub fn state(&self) -> &Path {
        self.folders.state.folder()
    }

    /// Reads the configuration file again. After an error, the old configuration stays in force.
    pub fn reload(&self) -> Result<()> {
        self.reloader.lock().reload(&self.shared)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(path) = &self.ready_file {
            let _ = fs::remove_file(path);
        }
        self.stop.cancel();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Server")
            .field("url", &self.url())
            .field("root", &self.root())
            .finish_non_exhaustive()
    }
}
