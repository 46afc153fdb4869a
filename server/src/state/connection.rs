//! The address of a server, with `admin`'s credentials.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use davkeep_disk::durable;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// How to reach a server as `admin`. As JSON, this is the ready file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Connection {
    /// The WebDAV address, without a final slash.
    pub url: String,
    /// The boot listener's address, if there is one.
    pub boot_url: Option<String>,
    /// The PEM file of the CA to trust.
    pub ca: PathBuf,
    /// The PEM file of the client certificate.
    pub client_cert: PathBuf,
    /// The PEM file of its key.
    pub client_key: PathBuf,
}

impl Connection {
    /// The `REMOTEFS_*` variables that point the provider at this server.
    pub fn env(&self) -> Vec<(&'static str, OsString)> {
        vec![
            ("REMOTEFS_BASE_URL", self.url.clone().into()),
            ("REMOTEFS_CA_FILE_PATH", self.ca.clone().into()),
            ("REMOTEFS_CERTIFICATE_PATH", self.client_cert.clone().into()),
            ("REMOTEFS_PRIVATE_KEY_PATH", self.client_key.clone().into()),
        ]
    }

    pub(crate) fn write_ready_file(&self, path: &Path) -> Result<()> {
        write_json(path, self)
    }
}

/// The file appears whole. It is not synced, because it means nothing after a crash.
pub(super) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(value)
        .map_err(std::io::Error::from)
        .map_err(Error::file("write", path))?;
    Ok(durable::write_unsynced(path, json + "\n")?)
}
