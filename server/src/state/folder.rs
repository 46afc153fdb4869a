//! The state folder, and the versions of its formats.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use davkeep_certs::Pki;
use davkeep_disk::durable;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const FORMAT: u32 = 1;

/// A state folder of a format that we know.
#[derive(Clone, Debug)]
pub(crate) struct State {
    folder: PathBuf,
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
            if fs::read_dir(folder)
                .map_err(Error::file("list", folder))?
                .next()
                .is_none()
            {
                fs::set_permissions(folder, Permissions::from_mode(0o700))
                    .map_err(Error::file("protect", folder))?;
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

    /// Makes the first CA, if there is none. In a folder that is meant to stay, that may be a sign of a lost one.
    pub(crate) fn create_ca(&self, is_temporary: bool) -> Result<()> {
        match (self.pki().create()?, is_temporary) {
            (false, _) => {}
            (true, true) => tracing::info!("made a new CA in {}", self.folder.display()),
            (true, false) => {
                tracing::warn!(
                    "made a new CA in {}; certificates of any earlier one do not work with it",
                    self.folder.display()
                );
            }
        }
        Ok(())
    }

    /// Our files are private to their owner, so the server could not read what another user wrote, such as a revocation.
    pub(crate) fn owned_by_this_user(self) -> Result<Self> {
        let format = self.path("format");
        let owner = fs::metadata(&format)
            .map_err(Error::file("read", &format))?
            .uid();
        if owner == rustix::process::geteuid().as_raw() {
            return Ok(self);
        }
        Err(Error::Invalid(format!(
            "the state folder {} is another user's, whose server could not read what this writes; run this with sudo -u '#{owner}'",
            self.folder.display()
        )))
    }

    /// Whether its disk has no room for one more small file.
    pub(crate) fn is_full(&self) -> bool {
        File::open(&self.folder).is_ok_and(durable::is_full)
    }

    /// Reads a JSON file that carries its own `format`.
    pub(crate) fn load<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let path = self.path(name);
        let Some(json) = durable::read(&path)? else {
            return Ok(T::default());
        };
        let damaged = |error: serde_json::Error| {
            Error::malformed(
                &path,
                format!("it is damaged ({error}); restore it, or remove it"),
            )
        };
        match serde_json::from_slice(&json).map_err(damaged)? {
            Stored {
                format: FORMAT,
                entries,
            } => serde_json::from_value(entries).map_err(damaged),
            Stored { format, .. } => Err(Error::NewerFormat {
                path,
                found: format.to_string(),
                known: FORMAT,
            }),
        }
    }

    /// Reads each `ID.json` in a subfolder. Only the server that holds the state folder may.
    pub(crate) fn load_each<T: DeserializeOwned>(&self, folder: &str) -> Result<Vec<T>> {
        durable::sweep(&self.path(folder))?;
        let mut entries = Vec::new();
        for name in durable::names(&self.path(folder))?
            .iter()
            .filter(|name| name.ends_with(".json"))
        {
            entries.extend(self.load::<Option<T>>(&format!("{folder}/{name}"))?);
        }
        Ok(entries)
    }

    pub(crate) fn save_in(
        &self,
        folder: &str,
        id: &str,
        entries: &impl Serialize,
    ) -> davkeep_disk::Result<()> {
        durable::create_subfolder(&self.path(folder))?;
        let json = serde_json::to_vec(&Stored {
            format: FORMAT,
            entries,
        })
        .expect("it is plain data");
        durable::write(&self.entry_path(folder, id), json)
    }

    /// It needs no room on the disk.
    pub(crate) fn remove_each<'a>(
        &self,
        folder: &str,
        ids: impl IntoIterator<Item = &'a str>,
    ) -> davkeep_disk::Result<()> {
        durable::remove_all(ids.into_iter().map(|id| self.entry_path(folder, id)))
    }

    fn entry_path(&self, folder: &str, id: &str) -> PathBuf {
        self.path(&format!("{folder}/{id}.json"))
    }

    fn at(folder: &Path) -> Result<Self> {
        Ok(Self {
            folder: folder.canonicalize().map_err(Error::file("open", folder))?,
        })
    }

    fn has_format(&self) -> Result<bool> {
        let Some(text) = durable::read(&self.path("format"))? else {
            return Ok(false);
        };
        let found = String::from_utf8_lossy(&text).trim().to_owned();
        if found.parse() == Ok(FORMAT) {
            return Ok(true);
        }
        Err(Error::NewerFormat {
            path: self.folder.clone(),
            found,
            known: FORMAT,
        })
    }
}
