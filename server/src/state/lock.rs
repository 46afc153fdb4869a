//! The lock that a running server holds on its state folder, and how a command makes that server act.
//!
//! The command creates an empty file, which fits even on a full disk. The server reads the folder
//! again, and then removes that file to confirm it.

use std::fs::{self, File, Metadata, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ConstantBuilder};
use davkeep_disk::durable;

use super::folder::State;
use super::running::{COMMAND_TIMEOUT, POLL_INTERVAL, RUNNING_FILE, RunningServer, write_json};
use crate::error::{Error, Result};

const ATTEMPTS: usize = 10;
const RETRY_DELAY: Duration = Duration::from_millis(20);
const FILE_PREFIX: &str = "refresh-";

/// The system releases the lock when the process dies.
pub(crate) struct StateLock {
    state: State,
    locked_folder: File,
    running_server: Option<RunningServer>,
}

impl StateLock {
    pub(crate) fn acquire(state: &State) -> Result<Self> {
        Ok(Self {
            locked_folder: lock_folder(state)?,
            state: state.clone(),
            running_server: None,
        })
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    /// Sets what [`write_running_file`](Self::write_running_file) writes.
    pub(crate) fn set_running_server(&mut self, running_server: RunningServer) {
        self.running_server = Some(running_server);
    }

    /// Writes how to reach this server, unless that is written already.
    pub(crate) fn write_running_file(&self) -> Result<()> {
        let path = self.state.path(RUNNING_FILE);
        match &self.running_server {
            Some(running_server) if !path.exists() => write_json(&path, running_server),
            _ => Ok(()),
        }
    }

    /// Locks the folder again if it has been replaced, as by a restore from a backup. Otherwise
    /// commands would think that no server runs on the new one.
    pub(crate) fn reacquire_if_replaced(&mut self) -> Result<()> {
        if self.was_replaced() {
            self.locked_folder = lock_folder(&self.state)?;
        }
        Ok(())
    }

    /// Whether the path of the state folder no longer leads to the folder that is locked.
    fn was_replaced(&self) -> bool {
        let identity = |folder: Metadata| (folder.dev(), folder.ino());
        let locked = self.locked_folder.metadata().map(identity).ok();
        let current = fs::metadata(self.state.folder()).map(identity).ok();
        locked != current
    }
}

impl Drop for StateLock {
    fn drop(&mut self) {
        if !self.was_replaced() {
            // It does no harm if the file stays, because commands ignore it without the lock.
            let _ = fs::remove_file(self.state.path(RUNNING_FILE));
        }
    }
}

/// Locks the folder, and removes the running file of any earlier server.
fn lock_folder(state: &State) -> Result<File> {
    let folder = state.open_folder()?;
    // A command takes the lock for an instant to test it. That must not be mistaken for a server.
    let pauses = ConstantBuilder::new()
        .with_delay(RETRY_DELAY)
        .with_max_times(ATTEMPTS);
    match (|| folder.try_lock()).retry(pauses).call() {
        Ok(()) => durable::remove(&state.path(RUNNING_FILE))?,
        Err(TryLockError::WouldBlock) => return Err(Error::StateInUse(state.folder().to_owned())),
        Err(TryLockError::Error(error)) => return Err(Error::file("lock", state.folder())(error)),
    };
    Ok(folder)
}

pub(crate) struct RefreshRequest {
    path: PathBuf,
}

impl RefreshRequest {
    /// Returns once the running server has acted on all that the state folder holds. If no server
    /// runs, it returns at once.
    pub(crate) fn send(state: &State) -> Result<()> {
        if !state.is_locked()? {
            return Ok(());
        }
        let id = hex::encode(rand::random::<[u8; 8]>());
        let path = state.path(&format!("{FILE_PREFIX}{id}"));
        File::create(&path).map_err(|error| unconfirmed(&error.to_string()))?;
        let start = Instant::now();
        while path.exists() && state.is_locked()? && start.elapsed() < COMMAND_TIMEOUT {
            std::thread::sleep(POLL_INTERVAL);
        }
        let was_still_there = fs::remove_file(&path).is_ok();
        // A server that has stopped meanwhile reads the change when it starts again.
        if was_still_there && state.is_locked()? {
            return Err(unconfirmed("no answer"));
        }
        Ok(())
    }

    /// The requests that the server has not confirmed yet.
    pub(crate) fn pending(state: &State) -> Vec<Self> {
        let names = durable::names(state.folder()).unwrap_or_default();
        names
            .iter()
            .filter(|name| name.starts_with(FILE_PREFIX))
            .map(|name| Self {
                path: state.path(name),
            })
            .collect()
    }

    pub(crate) fn confirm(self) {
        let _ = fs::remove_file(self.path);
    }
}

fn unconfirmed(cause: &str) -> Error {
    Error::Invalid(format!(
        "the change is stored, but the running server has not confirmed it ({cause}); read its \
         log, and restart it to be sure that the change is in force"
    ))
}
