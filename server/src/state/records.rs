//! JSON files in the state folder, such as those of locks and links. Each has a format number.

use std::path::PathBuf;

use davkeep_disk::durable;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::folder::State;
use crate::error::{Error, Result};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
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
        let damaged = |error: serde_json::Error| {
            let reason = format!("it is damaged ({error}); restore it, or remove it");
            Error::malformed(&path, reason)
        };
        // The format is checked first, because a newer one may have another shape.
        let stored: Versioned<serde_json::Value> =
            serde_json::from_slice(&json).map_err(damaged)?;
        if stored.format != FORMAT {
            return Err(Error::NewerFormat {
                path,
                found: stored.format.to_string(),
                known: FORMAT,
            });
        }
        serde_json::from_value(stored.entries).map_err(damaged)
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
        let stored = Versioned {
            format: FORMAT,
            entries: record,
        };
        let json = serde_json::to_vec(&stored).expect("it is plain data");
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
