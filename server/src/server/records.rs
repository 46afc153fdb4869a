//! Reads history and the audit record from outside the server.

use std::io;
use std::path::Path;

use crate::audit::{self, AuditEvent, AuditQuery, Subject};
use crate::error::{Error, Result};
use crate::history::{History, Version};
use crate::state::State;
use crate::store::StorePath;

/// The history and the audit record of a state folder, whether or not a server runs on it.
#[derive(Debug)]
pub struct Records {
    state: State,
}

impl Records {
    /// Opens a state folder that a server has made.
    pub fn open(state: &Path) -> Result<Self> {
        let state = State::for_command(state)?;
        Ok(Self { state })
    }

    /// The old versions of `path` and of all below it. Each file's newest comes first.
    pub fn versions(&self, path: &str) -> Result<Vec<Version>> {
        let versions = History::of(&self.state).list(&parse(path)?);
        versions.map_err(Error::file("list the history in", self.state.folder()))
    }

    /// Removes those versions for good, and returns how many there were.
    pub fn purge(&self, path: &str) -> Result<usize> {
        let path = parse(path)?;
        // A purge is one way to make room on a full disk.
        let subject = Subject::new("purge").at(&path).allow_unrecorded();
        audit::record_command(&self.state, subject, || {
            let purged = History::of(&self.state).purge(&path);
            purged.map_err(Error::file("purge the history in", self.state.folder()))
        })
    }

    /// Calls `found` with each event that matches, oldest first. Returns what the record cannot tell,
    /// as sentences.
    pub fn search(
        &self,
        query: &AuditQuery,
        found: impl FnMut(&AuditEvent) -> io::Result<()>,
    ) -> Result<Vec<String>> {
        audit::search(&self.state, query, found)
    }
}

fn parse(path: &str) -> Result<StorePath> {
    // An empty variable in a script must not purge everything.
    if path.is_empty() {
        return Err(Error::Invalid(
            "the path is empty; for all files, give /".to_owned(),
        ));
    }
    StorePath::from_listed(path).map_err(|error| Error::Invalid(error.to_string()))
}
