//! How a command makes the running server act on a change in the state folder.
//!
//! The command creates an empty file, which fits even on a full disk. The server reads the folder
//! again, and then removes that file to confirm it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Instant;

use davkeep_disk::durable;

use super::folder::State;
use super::running::{COMMAND_TIMEOUT, POLL_INTERVAL};
use crate::error::{Error, Result};

const FILE_PREFIX: &str = "refresh-";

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
