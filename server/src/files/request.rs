//! Who asks about which path and under what conditions, and why a request can fail.

use std::fs::File;
use std::io;
use std::sync::Arc;

use davkeep_ignition as ignition;

use crate::access::{Denied, Rights};
use crate::audit::{AuditEntry, AuditError};
use crate::config::{HistoryConfig, Limits};
use crate::locks::{LockError, Locks};
use crate::store::{Entry, Store, StorePath};

/// Clients send this token for a condition that is never true.
const NO_LOCK: &str = "DAV:no-lock";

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
    pub(crate) audit: AuditEntry,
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

pub(crate) struct Preconditions {
    pub(crate) version: Box<dyn VersionCheck>,
    /// WebDAV's `If` header. It holds if any one of its lists does.
    pub(crate) lists: Vec<ConditionList>,
}

/// What the client expects of the version at the request's path, such as its ETag.
pub(crate) trait VersionCheck: Send + Sync {
    /// The error says which expectation `entry` does not meet.
    fn check(&self, entry: Option<&Entry>) -> Result<(), &'static str>;
}

/// Conditions on one resource. The list holds if all of them do.
pub(crate) struct ConditionList {
    /// `None` for a resource on another server.
    pub(crate) path: Option<Arc<StorePath>>,
    pub(crate) conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Condition {
    pub(crate) is_negated: bool,
    pub(crate) test: Test,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Test {
    LockToken(String),
    Etag(String),
}

impl Preconditions {
    /// The lock tokens that the client has sent, also in a negated condition.
    pub(crate) fn lock_tokens(&self) -> Vec<&str> {
        let conditions = self.lists.iter().flat_map(|list| &list.conditions);
        conditions
            .filter_map(|condition| match &condition.test {
                Test::LockToken(token) if token != NO_LOCK => Some(token.as_str()),
                _ => None,
            })
            .collect()
    }

    pub(super) fn check_lists(
        &self,
        rights: &Rights,
        store: &Store,
        locks: &Locks,
    ) -> Result<(), FileError> {
        if self.lists.is_empty() {
            return Ok(());
        }
        for list in &self.lists {
            if list.holds(rights, store, locks)? {
                return Ok(());
            }
        }
        Err(FileError::PreconditionFailed("the If header does not hold"))
    }
}

impl ConditionList {
    fn holds(&self, rights: &Rights, store: &Store, locks: &Locks) -> Result<bool, FileError> {
        let mut etag = None;
        let mut covering = Vec::new();
        // What the caller may not read has no ETag and no lock. Otherwise a condition would tell
        // what is there.
        if let Some(path) = &self.path
            && rights.may_read(path)
        {
            etag = store.entry(path)?.map(|entry| entry.etag());
            covering = locks.covering(path);
            // A client that adds a member to a folder names the folder's lock on the member.
            if let Some(parent) = path.parent() {
                covering.extend(locks.covering(&parent));
            }
        }
        let passes = |test: &Test| match test {
            Test::Etag(expected) => etag.as_ref() == Some(expected),
            Test::LockToken(token) => covering.iter().any(|lock| lock.token == *token),
        };
        let holds = |condition: &Condition| passes(&condition.test) != condition.is_negated;
        Ok(self.conditions.iter().all(holds))
    }
}

/// Why a request about a file was not carried out. The messages are for the client.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FileError {
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error("not found")]
    NotFound,
    #[error("something is already there")]
    AlreadyExists { is_folder: bool },
    #[error("that is a folder's address; PUT writes files")]
    WriteToFolder,
    #[error("the source and the destination are the same, or one is inside the other")]
    Overlap,
    /// The change does not fit what is there.
    #[error("{0}")]
    Conflict(&'static str),
    #[error("{0}")]
    WrongDepth(&'static str),
    #[error("{0}")]
    PreconditionFailed(&'static str),
    #[error("a path would be longer than the server's limit of {0} bytes (path_length)")]
    PathTooLong(usize),
    #[error("the resource would have more properties than the server allows")]
    TooManyProperties,
    #[error("the body does not match its Content-Digest; nothing was changed")]
    DigestMismatch,
    #[error("the file's mode would be {0:04o}, which is more open than the request allows")]
    TooOpen(u32),
    #[error("a .ign file must be an Ignition config, but {0}")]
    NotIgnition(String),
    #[error(transparent)]
    Audit(#[from] AuditError),
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error(transparent)]
    Io(#[from] io::Error),
}
