//! The file in which a running server tells commands about itself.

use std::path::Path;
use std::time::{Duration, Instant};

use davkeep_disk::durable;
use serde::{Deserialize, Serialize};

use super::connection::Connection;
use super::folder::State;
use crate::error::{Error, Result};

pub(super) const RUNNING_FILE: &str = "running.json";
/// How long a command waits for the running server, and how often it checks meanwhile.
pub(super) const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
pub(crate) struct RunningServer {
    #[serde(flatten)]
    pub(crate) connection: Connection,
    /// A digest of the settings that no reload can change.
    pub(crate) fixed_at_start: String,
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

impl Connection {
    /// Finds the server that is running on a state folder. The `url` is the one by which this
    /// machine reaches it.
    pub fn to_running(state: &Path) -> Result<Self> {
        Ok(RunningServer::find(state)?.connection)
    }
}
