use std::fs::File;
use std::io;
use std::sync::Arc;

use davkeep_ignition as ignition;

use super::error::FileError;
use super::preconditions::Preconditions;
use crate::access::Rights;
use crate::audit::Trail;
use crate::config::{HistoryConfig, Limits};
use crate::store::StorePath;

/// Who asks about which path, and under what conditions.
pub(crate) struct FileRequest {
    pub(crate) rights: Arc<Rights>,
    pub(crate) path: StorePath,
    /// The client wrote the path with a final slash, as only a folder's has.
    pub(crate) names_folder: bool,
    pub(crate) preconditions: Preconditions,
    pub(crate) limits: Limits,
    /// Machines boot from this server, so a `.ign` file must be an Ignition config.
    pub(crate) checks_ignition: bool,
    pub(crate) history: Option<HistoryConfig>,
    pub(crate) trail: Trail,
}

impl FileRequest {
    /// Refuses a `.ign` file as soon as it is known to be too large.
    pub(crate) fn check_size(&self, size: u64) -> Result<(), FileError> {
        if size > ignition::LARGEST && self.must_be_ignition(&self.path) {
            return Err(FileError::NotIgnition(ignition::TOO_LARGE.to_owned()));
        }
        Ok(())
    }

    /// Refuses to put `content` at `path` if a machine would fail to boot from it. Returns what
    /// Ignition would warn of.
    pub(super) fn check_ignition(
        &self,
        path: &StorePath,
        content: impl FnOnce() -> io::Result<File>,
    ) -> Result<Vec<String>, FileError> {
        if !self.must_be_ignition(path) {
            return Ok(Vec::new());
        }
        let verdict = ignition::check_file(&content()?)?;
        let accepted = verdict.map_err(|fault| FileError::NotIgnition(fault.to_string()))?;
        for warning in &accepted.warnings {
            tracing::warn!("{path}: {warning}");
        }
        Ok(accepted.warnings)
    }

    fn must_be_ignition(&self, path: &StorePath) -> bool {
        self.checks_ignition && ignition::is_config(path.name())
    }
}

/// `len` leaves out the first slash.
pub(crate) fn check_path_length(len: usize, limits: &Limits) -> Result<(), FileError> {
    if len >= limits.path_length {
        return Err(FileError::PathTooLong(limits.path_length));
    }
    Ok(())
}
