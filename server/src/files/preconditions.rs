//! What a client expects to be true before its request is carried out.

use std::sync::Arc;

use super::error::FileError;
use crate::access::Rights;
use crate::locks::Locks;
use crate::store::{Entry, Store, StorePath};

/// Clients send this token for a condition that is never true.
const NO_LOCK: &str = "DAV:no-lock";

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
