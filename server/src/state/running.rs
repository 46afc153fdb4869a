//! The address of a server with `admin`'s credentials, and how commands find them.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use davkeep_disk::durable;
use serde::{Deserialize, Serialize, Serializer};

use super::folder::State;
use crate::error::{Error, Result};

pub(super) const RUNNING_FILE: &str = "running.json";
/// How long a command waits for the running server, and how often it checks meanwhile.
pub(super) const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How to reach a server as `admin`. As JSON, this is the ready file.
#[derive(Clone, Serialize, Deserialize)]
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
    /// The folder that is served.
    #[serde(default, serialize_with = "lossy")]
    pub root: PathBuf,
    /// The local listener's address, if there is one.
    pub local_url: Option<String>,
    /// The name of its login.
    pub local_user: Option<String>,
    /// The password of its login.
    pub local_password: Option<String>,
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

    /// `DAVKEEP_ROOT`, and the `DAVKEEP_LOCAL_*` variables if there is a local listener.
    pub fn local_env(&self) -> Vec<(&'static str, OsString)> {
        let mut variables = vec![("DAVKEEP_ROOT", self.root.clone().into())];
        for (name, value) in [
            ("DAVKEEP_LOCAL_URL", &self.local_url),
            ("DAVKEEP_LOCAL_USER", &self.local_user),
            ("DAVKEEP_LOCAL_PASSWORD", &self.local_password),
        ] {
            variables.extend(value.clone().map(|value| (name, value.into())));
        }
        variables
    }

    pub(crate) fn write_ready_file(&self, path: &Path) -> Result<()> {
        write_json(path, self)
    }

    /// Finds the server that is running on a state folder. The `url` is the one by which this
    /// machine reaches it.
    pub fn to_running(state: &Path) -> Result<Self> {
        Ok(RunningServer::find(state)?.connection)
    }
}

/// The file appears whole. It is not synced, because it means nothing after a crash.
pub(super) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(value)
        .map_err(std::io::Error::from)
        .map_err(Error::file("write", path))?;
    Ok(durable::write_unsynced(path, json + "\n")?)
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RunningServer {
    #[serde(flatten)]
    pub(crate) connection: Connection,
    /// A digest of the settings that no reload can change.
    pub(crate) fixed_at_start: String,
    /// Its configuration file.
    pub(crate) config: Option<String>,
}

impl RunningServer {
    /// Finds the server that runs on a state folder. If it is still starting, this waits for it.
    pub(crate) fn find(folder: &Path) -> Result<Self> {
        let not_running = || Error::NotRunning(folder.to_owned());
        let state = State::existing(folder)?.ok_or_else(not_running)?;
        let start = Instant::now();
        while state.is_locked()? {
            if let Some(json) = durable::read(&state.path(RUNNING_FILE))? {
                return serde_json::from_slice(&json).map_err(|_| not_running());
            }
            if start.elapsed() > COMMAND_TIMEOUT || state.is_full() {
                return Err(Error::Invalid(format!(
                    "a server runs on {}, but has not written its address there; is that disk \
                     full?",
                    state.folder().display()
                )));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Err(not_running())
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Connection")
            .field("url", &self.url)
            .finish_non_exhaustive()
    }
}

/// JSON cannot hold a name that is not UTF-8, and such a root must still be served.
fn lossy<S: Serializer>(path: &Path, out: S) -> std::result::Result<S::Ok, S::Error> {
    out.collect_str(&path.display())
}
