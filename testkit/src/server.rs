use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use davkeep::{Connection, Server};

use crate::{Error, Result, Wire};

/// A bed's davkeep server. Its files are read and changed on disk, behind Terraform's back.
pub struct TestServer {
    pub(crate) wire: Option<Wire>,
    instance: Arc<Instance>,
    connection: Connection,
    root: PathBuf,
}

/// A server that comes back on the same folders and port.
pub(crate) struct Instance {
    pub(crate) address: SocketAddr,
    settings: davkeep::Builder,
    running: Mutex<Option<Server>>,
}

impl Instance {
    pub(crate) fn restart(&self) -> Result {
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        *running = None;
        *running = Some(self.settings.clone().start()?);
        Ok(())
    }
}

impl TestServer {
    pub(crate) fn start(
        settings: davkeep::Builder,
        folder: &Path,
        intercept: bool,
    ) -> Result<Self> {
        let root = folder.join("files");
        let settings = settings.root(&root).state(folder.join("state"));
        let server = settings.clone().start()?;
        let (address, mut connection, state) = (
            server.local_addr(),
            server.connection().clone(),
            server.state().to_owned(),
        );
        let settings = match server.boot_addr() {
            Some(boot) => settings.boot_listen(boot),
            None => settings,
        };
        let instance = Arc::new(Instance {
            address,
            settings: settings.listen(address),
            running: Some(server).into(),
        });
        let wire = intercept
            .then(|| Wire::start(Arc::clone(&instance), &state))
            .transpose()?;
        if let Some(wire) = &wire {
            connection.url = format!("https://{}", wire.address);
        }
        Ok(Self {
            wire,
            instance,
            connection,
            root,
        })
    }

    /// The address that the provider is given, without a final slash.
    pub fn url(&self) -> &str {
        &self.connection.url
    }

    /// That address, and `admin`'s credentials.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Stops the server until the next [`restart`](Self::restart).
    pub fn stop(&self) {
        *self
            .instance
            .running
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = None;
    }

    /// Stops the server if it runs, and starts it again on the same folders and port.
    pub fn restart(&self) -> Result {
        self.instance.restart()
    }

    /// Where a served path is on disk.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    /// Whether a file or folder is there.
    pub fn exists(&self, path: &str) -> bool {
        self.path(path).exists()
    }

    /// A file's bytes.
    pub fn read(&self, path: &str) -> Result<Vec<u8>> {
        fs::read(self.path(path)).map_err(Error::file("read", &self.path(path)))
    }

    /// A file's text.
    pub fn read_text(&self, path: &str) -> Result<String> {
        fs::read_to_string(self.path(path)).map_err(Error::file("read", &self.path(path)))
    }

    /// Writes a file, and creates its parents.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap_or(&path))
            .and_then(|()| fs::write(&path, content))
            .map_err(Error::file("write", &path))
    }

    /// Removes a file, or a folder with all that is in it.
    pub fn remove(&self, path: &str) -> Result {
        let path = self.path(path);
        if path.is_dir() {
            fs::remove_dir_all(&path)
        } else {
            fs::remove_file(&path)
        }
        .map_err(Error::file("remove", &path))
    }
}
