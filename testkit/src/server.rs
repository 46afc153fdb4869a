//! The server of a bed.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use davkeep::Connection;
use davkeep::intercept::Interceptor;

use crate::error::{Error, Result};
use crate::instance::Instance;
use crate::wire::Wire;

/// A bed's davkeep server. A test reads and changes its files on disk, without Terraform knowing.
pub struct TestServer {
    pub(crate) wire: Option<Wire>,
    instance: Arc<Instance>,
    connection: Connection,
    root: PathBuf,
}

impl TestServer {
    /// Without a folder, it runs in test mode.
    pub(crate) fn start(
        settings: davkeep::Builder,
        folder: Option<&Path>,
        intercept: bool,
    ) -> Result<Self> {
        let mut settings = match folder {
            Some(folder) => settings
                .root(folder.join("files"))
                .state(folder.join("state")),
            None => settings.test_mode(),
        };
        let interceptor = intercept.then(|| Interceptor::new(usize::MAX));
        if let Some(interceptor) = &interceptor {
            settings = settings.intercept(interceptor.clone());
        }
        let server = settings.clone().start()?;
        let mut connection = server.connection().clone();
        let root = folder.map_or(connection.root.clone(), |it| it.join("files"));
        // Whatever `url` says, the provider must reach this server for its requests to be recorded.
        if intercept {
            connection.url = format!("https://{}", server.local_addr());
        }
        let instance = Arc::new(Instance::new(server, settings));
        let wire = interceptor.map(|interceptor| {
            let server = Arc::downgrade(&instance);
            interceptor.on_restart(move || Instance::restart_in_background(&server));
            Wire { interceptor }
        });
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
        self.instance.stop();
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
        let path = self.path(path);
        fs::read(&path).map_err(Error::file("read", &path))
    }

    /// A file's text.
    pub fn read_text(&self, path: &str) -> Result<String> {
        let path = self.path(path);
        fs::read_to_string(&path).map_err(Error::file("read", &path))
    }

    /// Writes a file, and creates its parents.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result {
        let path = self.path(path);
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent).map_err(Error::file("write", &path))?;
        }
        fs::write(&path, content).map_err(Error::file("write", &path))
    }

    /// Removes a file, or a folder with all that is in it.
    pub fn remove(&self, path: &str) -> Result {
        let path = self.path(path);
        let removed = if path.is_dir() {
            fs::remove_dir_all(&path)
        } else {
            fs::remove_file(&path)
        };
        removed.map_err(Error::file("remove", &path))
    }
}
