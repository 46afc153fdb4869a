//! A running server's hold on its state folder, and how commands reach that server through the folder.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use davkeep_disk::durable;
use serde::{Deserialize, Serialize};

use crate::state::State;
use crate::{Connection, Error, Result};

const RUNNING: &str = "running.json";
/// Starts the name of a [`Request`]'s file.
const REQUEST: &str = "refresh-";
/// How long a command waits for the running server.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(20);

/// The system lets go of it when the process dies.
pub(crate) struct StateLock {
    state: State,
    lock: File,
    running: Option<Running>,
}

/// What a server tells commands about itself.
#[derive(Serialize, Deserialize)]
pub(crate) struct Running {
    #[serde(flatten)]
    pub(crate) connection: Connection,
    /// Stands for the settings that no reload can change. Version 0.1.0 left it out.
    pub(crate) fixed_at_start: Option<String>,
}

/// A command's request that the server act on the state folder now. It is an empty file, which fits on a full disk.
pub(crate) struct Request(PathBuf);

impl StateLock {
    pub(crate) fn take(state: &State) -> Result<Self> {
        let lock = open(state)?;
        // `is_occupied` holds the lock for an instant to test it, and must not pass for a server.
        for _ in 0..10 {
            match lock.try_lock() {
                Ok(()) => {
                    durable::remove(&state.path(RUNNING))?;
                    return Ok(Self {
                        state: state.clone(),
                        lock,
                        running: None,
                    });
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(PAUSE),
                Err(TryLockError::Error(error)) => {
                    return Err(Error::file("lock", state.folder())(error));
                }
            }
        }
        Err(Error::StateInUse(state.folder().to_owned()))
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    /// Sets what [`announce`](Self::announce) writes.
    pub(crate) fn describe(&mut self, running: Running) {
        self.running = Some(running);
    }

    /// Writes how to reach this server, unless that is written already.
    pub(crate) fn announce(&self) -> Result<()> {
        let path = self.state.path(RUNNING);
        match &self.running {
            Some(running) if !path.exists() => crate::state::connection::write_json(&path, running),
            _ => Ok(()),
        }
    }

    /// Takes the folder again, if a copy has been put in its place. Commands would take that copy for unused.
    pub(crate) fn reclaim(&mut self) -> Result<()> {
        if !self.is_in_place() {
            let mut again = Self::take(&self.state)?;
            std::mem::swap(&mut self.lock, &mut again.lock);
        }
        Ok(())
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        let names = durable::names(self.state.folder()).unwrap_or_default();
        names
            .iter()
            .filter(|name| name.starts_with(REQUEST))
            .map(|name| Request(self.state.path(name)))
            .collect()
    }

    fn is_in_place(&self) -> bool {
        let identity = |folder: fs::Metadata| (folder.dev(), folder.ino());
        self.lock.metadata().map(identity).ok()
            == fs::metadata(self.state.folder()).map(identity).ok()
    }
}

impl Drop for StateLock {
    fn drop(&mut self) {
        // Harmless if it stays: without the lock, nobody believes it.
        if self.is_in_place() {
            let _ = fs::remove_file(self.state.path(RUNNING));
        }
    }
}

impl Running {
    /// The server that runs on this folder, if one does. One that is starting is waited for.
    pub(crate) fn find(state: &State) -> Result<Option<Self>> {
        let start = Instant::now();
        while is_occupied(state)? {
            if let Some(json) = durable::read(&state.path(RUNNING))? {
                return Ok(serde_json::from_slice(&json).ok());
            }
            if start.elapsed() > LONGEST_WAIT || state.is_full() {
                return Err(Error::Invalid(format!(
                    "a server runs on {}, but has not written its address there; is that disk full?",
                    state.folder().display()
                )));
            }
            std::thread::sleep(PAUSE);
        }
        Ok(None)
    }
}

impl Request {
    /// Returns once the running server acts on all that the state folder holds, or at once if none runs.
    pub(crate) fn send(state: &State) -> Result<()> {
        if !is_occupied(state)? {
            return Ok(());
        }
        // Version 0.1.0 confirms nothing, but reads the folder several times a second.
        let running = durable::read(&state.path(RUNNING))?
            .and_then(|json| serde_json::from_slice(&json).ok());
        if running.is_some_and(|running: Running| running.fixed_at_start.is_none()) {
            std::thread::sleep(Duration::from_secs(1));
            return Ok(());
        }
        let unconfirmed = |cause: &str| {
            Error::Invalid(format!(
                "the change is stored, but the running server has not confirmed it ({cause}); \
                 read its log, and restart it to be sure that the change is in force"
            ))
        };
        let path = state.path(&format!(
            "{REQUEST}{}",
            hex::encode(rand::random::<[u8; 8]>())
        ));
        File::create(&path).map_err(|error| unconfirmed(&error.to_string()))?;
        let start = Instant::now();
        while path.exists() && is_occupied(state)? && start.elapsed() < LONGEST_WAIT {
            std::thread::sleep(PAUSE);
        }
        let is_unanswered = fs::remove_file(&path).is_ok();
        if is_unanswered && is_occupied(state)? {
            Err(unconfirmed("no answer"))
        } else {
            Ok(())
        }
    }

    pub(crate) fn confirm(self) {
        let _ = fs::remove_file(self.0);
    }
}

fn is_occupied(state: &State) -> Result<bool> {
    Ok(open(state)?.try_lock_shared().is_err())
}

fn open(state: &State) -> Result<File> {
    File::open(state.folder()).map_err(Error::file("open", state.folder()))
}
