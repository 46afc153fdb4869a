use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use davkeep::{Connection, Server};

use crate::{Error, Result};

/// A bed's davkeep server. Its files are read and changed on disk, behind Terraform's back.
pub struct TestServer {
    running: Server,
    root: PathBuf,
}

impl TestServer {
    pub(crate) fn start(settings: davkeep::Builder, folder: &Path) -> Result<Self> {
        let root = folder.join("files");
        Ok(Self { running: settings.root(&root).state(folder.join("state")).start()?, root })
    }

    /// The address that the provider is given, without a final slash.
    pub fn url(&self) -> &str {
        &self.connection().url
    }

    /// That address, and `admin`'s credentials.
    pub fn connection(&self) -> &Connection {
        self.running.connection()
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
        fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| fs::write(&path, content)).map_err(Error::file("write", &path))
    }

    /// Removes a file, or a folder with all that is in it.
    pub fn remove(&self, path: &str) -> Result {
        let path = self.path(path);
        if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) }.map_err(Error::file("remove", &path))
    }

    pub(crate) fn env(&self) -> Vec<(&'static str, OsString)> {
        self.connection().env()
    }
}
