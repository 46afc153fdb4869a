//! The lock that a running server holds on its state folder.

use std::fs::{self, File, Metadata, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use davkeep_disk::durable;

use super::connection::write_json;
use super::folder::State;
use super::running::{RUNNING_FILE, RunningServer};
use crate::error::{Error, Result};

const ATTEMPTS: u32 = 10;
const RETRY_DELAY: Duration = Duration::from_millis(20);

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
    for _ in 0..ATTEMPTS {
        match folder.try_lock() {
            Ok(()) => {
                durable::remove(&state.path(RUNNING_FILE))?;
                return Ok(folder);
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(RETRY_DELAY),
            Err(TryLockError::Error(error)) => {
                return Err(Error::file("lock", state.folder())(error));
            }
        }
    }
    Err(Error::StateInUse(state.folder().to_owned()))
}
