//! What one run of the provider has to tell a later one, where Terraform carries nothing across.
//!
//! Each note is a file in Terraform's data folder, about one URL in one workspace. A note may be
//! missing, as when a saved plan is applied elsewhere. So a failure to read or write one is no
//! error, and every reader must be safe without it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};
use std::{env, fs};

use davkeep_disk::{durable, versioned};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::digest::Digest;

const FORMAT: u32 = 1;
const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// The notes of the current workspace.
pub(crate) struct Notes {
    folder: PathBuf,
    workspace: String,
    started: SystemTime,
    /// What earlier runs have left. A note of this run is for the next, so it is not in here.
    earlier: LazyLock<Mutex<Earlier>, Box<dyn FnOnce() -> Mutex<Earlier> + Send>>,
}

type Earlier = HashMap<String, Vec<Stored>>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Note {
    /// The plan gives this URL up in one resource, and keeps or creates it in another.
    Wanted,
    /// A `remotefs_file` has this URL, in the directory of a tree whose files the plan did not know.
    Claimed,
    /// The plan replaces the file that has this digest.
    Replaced(Digest),
    /// The plan takes a file from a tree, which wrote the content that has this SHA-256.
    Given(String),
    /// A delete has left the file with this digest, for its replacement to overwrite.
    Left(Digest),
    /// A plan has found that the host has the configured content, which has this digest.
    Confirmed(Digest),
    /// The plan replaces the identity that has this URL.
    Superseded,
    /// A refresh has not found the pinned file that was at this URL.
    Vanished,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    workspace: String,
    url: String,
    written: SystemTime,
    note: Note,
}

impl Default for Notes {
    /// Terraform starts a provider in its own working directory, with its own variables.
    fn default() -> Self {
        let variable = |name: &str| env::var_os(name).filter(|value| !value.is_empty());
        let data = PathBuf::from(variable("TF_DATA_DIR").unwrap_or_else(|| ".terraform".into()));
        let workspace = match variable("TF_WORKSPACE") {
            Some(name) => name.to_string_lossy().into_owned(),
            None => fs::read_to_string(data.join("environment")).unwrap_or("default".to_owned()),
        };
        Self::new(data.join("remotefs"), workspace.trim().to_owned())
    }
}

impl Notes {
    fn new(folder: PathBuf, workspace: String) -> Self {
        let started = SystemTime::now();
        let (from, of) = (folder.clone(), workspace.clone());
        let load = move || Mutex::new(load(from, &of, started));
        Self {
            folder,
            workspace,
            started,
            earlier: LazyLock::new(Box::new(load)),
        }
    }

    /// Leaves a note for a later run, in place of any of its kind.
    pub(super) fn leave(&self, url: &str, note: Note) {
        let path = self.path(url, &note);
        let mut earlier = self.earlier.lock();
        if let Some(notes) = earlier.get_mut(url) {
            notes.retain(|stored| self.path(url, &stored.note) != path);
        }
        let stored = Stored {
            workspace: self.workspace.clone(),
            url: url.to_owned(),
            written: SystemTime::now().max(self.started),
            note,
        };
        let json = versioned::write(&stored, FORMAT);
        let _ = durable::create_folder(&self.folder)
            .and_then(|()| durable::write_unsynced(&path, json));
    }

    /// What earlier runs say about `url`.
    pub(super) fn read(&self, url: &str) -> Vec<Note> {
        let earlier = self.earlier.lock();
        let notes = earlier.get(url).into_iter().flatten();
        notes.map(|stored| stored.note.clone()).collect()
    }

    /// Removes the chosen notes of earlier runs about `url`, and returns them.
    pub(super) fn take(&self, url: &str, is_chosen: impl Fn(&Note) -> bool) -> Vec<Note> {
        let mut earlier = self.earlier.lock();
        let Some(notes) = earlier.get_mut(url) else {
            return Vec::new();
        };
        let taken = notes.extract_if(.., |stored| is_chosen(&stored.note));
        let taken: Vec<Note> = taken.map(|stored| stored.note).collect();
        taken.iter().for_each(|note| self.remove(url, note));
        taken
    }

    /// Removes a note of this kind, whichever run has left it.
    pub(super) fn remove(&self, url: &str, note: &Note) {
        let _ = fs::remove_file(self.path(url, note));
    }

    /// The URLs that earlier runs have left notes about.
    pub(super) fn urls(&self) -> Vec<String> {
        self.earlier.lock().keys().cloned().collect()
    }

    fn path(&self, url: &str, note: &Note) -> PathBuf {
        let kind = match note {
            Note::Wanted => "wanted",
            Note::Claimed => "claimed",
            Note::Given(_) => "given",
            Note::Replaced(_) | Note::Left(_) => "replaced",
            Note::Confirmed(_) => "confirmed",
            Note::Vanished => "vanished",
            Note::Superseded => "superseded",
        };
        let name = hex::encode(Sha256::digest(format!("{}\n{url}", self.workspace)));
        self.folder.join(format!("{kind}-{name}.json"))
    }
}

/// Also removes the notes that have expired.
fn load(folder: PathBuf, workspace: &str, now: SystemTime) -> Earlier {
    let mut notes = Earlier::new();
    for name in durable::names(&folder).unwrap_or_default() {
        let path = folder.join(name);
        let json = fs::read(&path).unwrap_or_default();
        let Ok(stored) = versioned::read::<Stored>(&json, FORMAT) else {
            continue;
        };
        let age = now.duration_since(stored.written).unwrap_or_default();
        if age > LIFETIME {
            let _ = fs::remove_file(path);
        } else if stored.workspace == workspace && stored.written < now {
            notes.entry(stored.url.clone()).or_default().push(stored);
        }
    }
    notes
}

#[cfg(test)]
mod tests {
    use super::*;

    const URL: &str = "https://files.example.test/a";

    #[test]
    fn a_note_is_taken_once_and_only_in_its_workspace() {
        let folder = tempfile::tempdir().unwrap();
        let run = |workspace: &str| Notes::new(folder.path().join("notes"), workspace.to_owned());
        run("default").leave(URL, Note::Wanted);

        assert!(run("staging").take(URL, |_| true).is_empty());
        assert_eq!(run("default").take(URL, |_| true).len(), 1);
        assert!(run("default").read(URL).is_empty());
    }

    #[test]
    fn an_expired_note_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        Notes::new(folder.path().to_owned(), "default".to_owned()).leave(URL, Note::Wanted);

        let later = SystemTime::now() + LIFETIME * 2;
        assert!(load(folder.path().to_owned(), "default", later).is_empty());
        assert!(durable::names(folder.path()).unwrap().is_empty());
    }
}
