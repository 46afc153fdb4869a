//! The state folder: its format version, and the lock that gives it to one server.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use davkeep_certs::{Pki, durable};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Connection, Error, Result};

const FORMAT: u32 = 1;

/// A state folder of a format that we know.
#[derive(Clone, Debug)]
pub(crate) struct State {
    folder: PathBuf,
}

/// The running server's hold on its state folder. The system lets go of it when the process dies.
pub(crate) struct Tenancy {
    state: State,
    _lock: File,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    #[serde(default)]
    entries: T,
}

impl State {
    /// Opens a state folder, which the first use creates.
    pub(crate) fn create(folder: &Path) -> Result<Self> {
        durable::create_folder(folder)?;
        let state = Self::at(folder)?;
        if !state.has_format()? {
            // A folder with other things in it is not ours to close. What we put there is private anyway.
            if fs::read_dir(folder).map_err(Error::file("list", folder))?.next().is_none() {
                fs::set_permissions(folder, Permissions::from_mode(0o700)).map_err(Error::file("protect", folder))?;
            }
            durable::write(&state.path("format"), format!("{FORMAT}\n"))?;
        }
        Ok(state)
    }

    /// Opens a state folder that is already there.
    pub(crate) fn existing(folder: &Path) -> Result<Option<Self>> {
        if !folder.exists() {
            return Ok(None);
        }
        let state = Self::at(folder)?;
        Ok(state.has_format()?.then_some(state))
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn pki(&self) -> Pki {
        Pki::new(&self.folder)
    }

    /// Our files are private to their owner, so the server could not read what another user wrote, such as a revocation.
    pub(crate) fn owned_by_this_user(self) -> Result<Self> {
        let format = self.path("format");
        let owner = fs::metadata(&format).map_err(Error::file("read", &format))?.uid();
        if owner == rustix::process::geteuid().as_raw() {
            return Ok(self);
        }
        Err(Error::Invalid(format!(
            "the state folder {} is another user's, whose server could not read what this writes; run this with sudo -u '#{owner}'",
            self.folder.display()
        )))
    }

    pub(crate) fn occupy(&self) -> Result<Tenancy> {
        let lock = self.lock_file()?;
        // `running` holds the lock for an instant to test it, and must not pass for a server.
        for _ in 0..10 {
            match lock.try_lock() {
                Ok(()) => {
                    durable::remove(&self.path("running.json"))?;
                    self.pki().sweep()?;
                    return Ok(Tenancy { state: self.clone(), _lock: lock });
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
                Err(TryLockError::Error(error)) => return Err(Error::file("lock", &self.folder)(error)),
            }
        }
        Err(Error::StateInUse(self.folder.clone()))
    }

    /// How to reach the server that runs on this folder, if one does.
    pub(crate) fn running(&self) -> Result<Option<Connection>> {
        if !self.is_occupied()? {
            return Ok(None);
        }
        Ok(durable::read(&self.path("running.json"))?.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    /// Reads a JSON file that carries its own `format`.
    pub(crate) fn load<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let path = self.path(name);
        let Some(json) = durable::read(&path)? else { return Ok(T::default()) };
        let damaged = |error: serde_json::Error| {
            Error::malformed(&path, format!("it is damaged ({error}); restore it, or remove it"))
        };
        match serde_json::from_slice(&json).map_err(damaged)? {
            Stored { format: FORMAT, entries } => serde_json::from_value(entries).map_err(damaged),
            Stored { format, .. } => Err(Error::NewerFormat { path, found: format.to_string(), known: FORMAT }),
        }
    }

    pub(crate) fn save(&self, name: &str, entries: &impl Serialize) -> davkeep_certs::Result<()> {
        durable::write(
            &self.path(name),
            serde_json::to_vec(&Stored { format: FORMAT, entries }).expect("it is plain data"),
        )
    }

    pub(crate) fn is_occupied(&self) -> Result<bool> {
        Ok(self.lock_file()?.try_lock_shared().is_err())
    }

    fn at(folder: &Path) -> Result<Self> {
        Ok(Self { folder: folder.canonicalize().map_err(Error::file("open", folder))? })
    }

    fn has_format(&self) -> Result<bool> {
        let Some(text) = durable::read(&self.path("format"))? else { return Ok(false) };
        let found = String::from_utf8_lossy(&text).trim().to_owned();
        if found.parse() == Ok(FORMAT) {
            return Ok(true);
        }
        Err(Error::NewerFormat { path: self.folder.clone(), found, known: FORMAT })
    }

    fn lock_file(&self) -> Result<File> {
        File::open(&self.folder).map_err(Error::file("open", &self.folder))
    }
}

impl Tenancy {
    pub(crate) fn announce(&self, connection: &Connection) -> Result<()> {
        connection.write(&self.state.path("running.json"))
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        // Harmless if it stays: without the lock, nobody believes it.
        let _ = fs::remove_file(self.state.path("running.json"));
    }
}
