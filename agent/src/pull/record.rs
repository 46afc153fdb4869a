//! What a job must remember across a restart: what it wrote, and whether its hook is due.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use anyhow::{Context, Result, anyhow};
use davkeep_disk::versioned::{self, Unreadable};
use serde::{Deserialize, Serialize};

use super::directory::{Directory, Stamp};
use super::job::{Job, Permissions};
use super::staging::{Outcome, Staging};

const FORMAT: u32 = 1;
const ENDING: &str = "json";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    /// The files that were written below a folder. Only these are ever removed.
    pub(super) files: BTreeMap<String, Stamp>,
    /// The folders that were made for them.
    pub(super) folders: BTreeSet<String>,
    /// Saved before any of them is made. After a crash, the disk shows which were.
    pub(super) planned: Vec<Change>,
    pub(super) is_hook_due: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Change {
    pub(super) path: String,
    /// `None` for a removal.
    pub(super) stamp: Option<Stamp>,
    pub(super) needs_hook: bool,
}

impl Record {
    pub(super) fn load(directory: &Directory) -> Result<Self> {
        let name = directory.own_name(ENDING);
        let Some(mut file) = directory.file(&name).with_context(|| name.clone())? else {
            return Ok(Self::default());
        };
        let mut json = Vec::new();
        file.read_to_end(&mut json).with_context(|| name.clone())?;
        let mut record: Self = versioned::read(&json, FORMAT).map_err(|error| {
            let advice = match error {
                Unreadable::Newer { .. } => "use a newer davkeep",
                Unreadable::Damaged(_) => "delete that file",
            };
            anyhow!("its record {name} {error}; {advice}")
        })?;
        record.settle(directory);
        Ok(record)
    }

    /// Takes in the planned changes that were made, and forgets the others.
    pub(super) fn settle(&mut self, directory: &Directory) {
        for change in std::mem::take(&mut self.planned) {
            if directory.stamp(&change.path) != change.stamp {
                continue;
            }
            self.is_hook_due |= change.needs_hook;
            match change.stamp {
                Some(stamp) => self.files.insert(change.path, stamp),
                None => self.files.remove(&change.path),
            };
        }
    }

    /// A job for a single file has a record only while its hook is due.
    pub(super) fn save(&mut self, directory: &Directory, job: &Job) -> Result<()> {
        let name = directory.own_name(ENDING);
        let will_be_due = self.planned.iter().any(|change| change.needs_hook);
        if !job.is_folder() && !self.is_hook_due && !will_be_due {
            return Ok(directory.remove_file(&name)?);
        }
        let mut staging = Staging::new(directory, &name, Permissions::PRIVATE)?;
        staging.write(versioned::write(self, FORMAT).as_bytes())?;
        match staging.finish()? {
            Outcome::Same(_) => Ok(()),
            Outcome::Staged(file) => file.install(&name, Permissions::PRIVATE),
        }
    }
}
