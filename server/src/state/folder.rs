//! The state folder, its format, and its JSON files.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use davkeep_certs::Pki;
use davkeep_disk::durable;
use davkeep_disk::versioned::{self, Unreadable};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

const FORMAT: u32 = 1;
const FORMAT_FILE: &str = "format";
/// Of each JSON file.
const RECORD_FORMAT: u32 = 1;

/// A state folder of a format that this version knows.
#[derive(Clone, Debug)]
pub(crate) struct State {
    folder: PathBuf,
}

impl State {
    /// Opens a state folder, and creates it if need be.
    pub(crate) fn create(folder: &Path) -> Result<Self> {
        durable::create_folder(folder)?;
        let state = Self::at(folder)?;
        if state.is_initialized()? {
            return Ok(state);
        }
        // A folder that holds other things keeps its mode. The server's files are private anyway.
        let mut members = fs::read_dir(folder).map_err(Error::file("list", folder))?;
        if members.next().is_none() {
            fs::set_permissions(folder, Permissions::from_mode(0o700))
                .map_err(Error::file("protect", folder))?;
        }
        durable::write(&state.path(FORMAT_FILE), format!("{FORMAT}\n"))?;
        Ok(state)
    }

    /// Opens a state folder. Returns `None` if it has not been created yet.
    pub(crate) fn existing(folder: &Path) -> Result<Option<Self>> {
        if !folder.exists() {
            return Ok(None);
        }
        let state = Self::at(folder)?;
        if !state.is_initialized()? {
            return Ok(None);
        }
        Ok(Some(state))
    }

    /// Opens a state folder that a server of this user has made.
    pub(crate) fn for_command(folder: &Path) -> Result<Self> {
        let Some(existing) = Self::existing(folder)? else {
            return Err(Error::Invalid(format!(
                "{} is no state folder yet; check --state, or run `davkeep serve` once",
                folder.display()
            )));
        };
        existing.check_owner()?;
        Ok(existing)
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

    /// Makes the first CA, if there is none.
    pub(crate) fn create_ca(&self, is_temporary: bool) -> Result<()> {
        let is_new = self.pki().create()?;
        if !is_new {
            return Ok(());
        }
        let folder = self.folder.display();
        if is_temporary {
            tracing::info!("made a new CA in {folder}");
        } else {
            // In a folder that is meant to stay, this may mean that the old CA was lost.
            tracing::warn!(
                "made a new CA in {folder}; certificates of any earlier one do not work with it"
            );
        }
        Ok(())
    }

    /// Refuses another user's state folder.
    ///
    /// Each file is private to the user who wrote it. So the server could not read what another
    /// user wrote, such as a revocation.
    pub(crate) fn check_owner(&self) -> Result<()> {
        let path = self.path(FORMAT_FILE);
        let metadata = fs::metadata(&path).map_err(Error::file("read", &path))?;
        let owner = metadata.uid();
        if owner == rustix::process::geteuid().as_raw() {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "the state folder {} is another user's, whose server could not read what this writes; \
             run this with sudo -u '#{owner}'",
            self.folder.display()
        )))
    }

    /// Whether its disk has no room for one more small file.
    pub(crate) fn is_full(&self) -> bool {
        File::open(&self.folder).is_ok_and(durable::is_full)
    }

    /// Whether a server holds the lock on this folder.
    pub(super) fn is_locked(&self) -> Result<bool> {
        Ok(self.open_folder()?.try_lock_shared().is_err())
    }

    pub(super) fn open_folder(&self) -> Result<File> {
        File::open(&self.folder).map_err(Error::file("open", &self.folder))
    }

    fn at(folder: &Path) -> Result<Self> {
        let folder = folder.canonicalize().map_err(Error::file("open", folder))?;
        Ok(Self { folder })
    }

    /// Whether it has a format file. A format that this version does not know is an error.
    fn is_initialized(&self) -> Result<bool> {
        let Some(content) = durable::read(&self.path(FORMAT_FILE))? else {
            return Ok(false);
        };
        let found = String::from_utf8_lossy(&content).trim().to_owned();
        if found.parse() == Ok(FORMAT) {
            return Ok(true);
        }
        Err(Error::NewerFormat {
            path: self.folder.clone(),
            found,
            known: FORMAT,
        })
    }

    /// Reads one file. If it is missing, the result is the default value.
    pub(crate) fn load<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let path = self.path(name);
        let Some(json) = durable::read(&path)? else {
            return Ok(T::default());
        };
        match versioned::read::<Stored<T>>(&json, RECORD_FORMAT) {
            Ok(record) => Ok(record.entries),
            Err(Unreadable::Newer { found, known }) => {
                let found = found.to_string();
                Err(Error::NewerFormat { path, found, known })
            }
            Err(Unreadable::Damaged(error)) => {
                let reason = format!("it is damaged ({error}); restore it, or remove it");
                Err(Error::malformed(&path, reason))
            }
        }
    }

    /// Reads each `ID.json` in a subfolder. This also removes unfinished files, so only the server
    /// that holds the lock may call it.
    pub(crate) fn load_each<T: DeserializeOwned>(&self, subfolder: &str) -> Result<Vec<T>> {
        durable::sweep(&self.path(subfolder))?;
        self.read_each(subfolder)
    }

    /// Reads each `ID.json` in a subfolder, and changes nothing.
    pub(crate) fn read_each<T: DeserializeOwned>(&self, subfolder: &str) -> Result<Vec<T>> {
        let mut records = Vec::new();
        for name in durable::names(&self.path(subfolder))? {
            if name.ends_with(".json")
                && let Some(record) = self.load::<Option<T>>(&format!("{subfolder}/{name}"))?
            {
                records.push(record);
            }
        }
        Ok(records)
    }

    /// Writes `ID.json` in a subfolder.
    pub(crate) fn save_in(
        &self,
        subfolder: &str,
        id: &str,
        record: &impl Serialize,
    ) -> davkeep_disk::Result<()> {
        durable::create_subfolder(&self.path(subfolder))?;
        let json = versioned::write(&Stored { entries: record }, RECORD_FORMAT);
        durable::write(&self.record_path(subfolder, id), json)
    }

    /// Removes `ID.json` for each ID. This works on a full disk too.
    pub(crate) fn remove_each<'a>(
        &self,
        subfolder: &str,
        ids: impl IntoIterator<Item = &'a str>,
    ) -> davkeep_disk::Result<()> {
        durable::remove_all(ids.into_iter().map(|id| self.record_path(subfolder, id)))
    }

    fn record_path(&self, subfolder: &str, id: &str) -> PathBuf {
        self.path(&format!("{subfolder}/{id}.json"))
    }
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    #[serde(default)]
    entries: T,
}
