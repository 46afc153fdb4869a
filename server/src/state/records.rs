//! JSON files in the state folder, such as those of locks and links. Each has a format number.

use std::path::PathBuf;

use davkeep_disk::durable;
use davkeep_disk::versioned::{self, Unreadable};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::folder::State;
use crate::error::{Error, Result};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Record<T> {
    #[serde(default)]
    entries: T,
}

impl State {
    /// Reads one file. If it is missing, the result is the default value.
    pub(crate) fn load<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let path = self.path(name);
        let Some(json) = durable::read(&path)? else {
            return Ok(T::default());
        };
        match versioned::read::<Record<T>>(&json, FORMAT) {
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
        let json = versioned::write(&Record { entries: record }, FORMAT);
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
