//! What a check has to say, and about which place in the config. None of it quotes a value.

use std::collections::HashSet;
use std::fmt;
use std::hash::Hash;

const MAX_WARNINGS: usize = 20;

/// Why a machine could not boot from a file.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fault(String);

/// A place in the JSON, as Ignition writes it: `$.storage.files.0.mode`.
#[derive(Clone)]
pub(super) struct Path(String);

#[derive(Default)]
pub(super) struct Warnings(pub(super) Vec<String>);

/// Finds the second entry with one key. Several lists may share it.
pub(super) struct Unique<K>(HashSet<K>);

impl Fault {
    pub(super) fn of_file(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }
}

/// serde's own messages are not used, because they could quote the file.
impl serde::de::Error for Fault {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::of_file("it is not valid JSON")
    }
}

impl Path {
    pub(super) fn root() -> Self {
        Self("$".to_owned())
    }

    pub(super) fn key(&self, key: &str) -> Self {
        Self(format!("{}.{key}", self.0))
    }

    pub(super) fn index(&self, index: usize) -> Self {
        Self(format!("{}.{index}", self.0))
    }

    /// The entries of the list under `key`, each with its own path.
    pub(super) fn each<'a, T>(
        &self,
        key: &str,
        list: &'a Option<Vec<T>>,
    ) -> impl Iterator<Item = (Self, &'a T)> + use<'a, T> {
        let path = self.key(key);
        let entries = list.iter().flatten().enumerate();
        entries.map(move |(index, entry)| (path.index(index), entry))
    }

    pub(super) fn fault(&self, reason: &str) -> Fault {
        Fault(format!("{} {reason}", self.0))
    }

    pub(super) fn require(&self, holds: bool, reason: &str) -> Result<(), Fault> {
        if holds {
            Ok(())
        } else {
            Err(self.fault(reason))
        }
    }

    /// Checks that the list under `key` has no text twice.
    pub(super) fn no_repeats(&self, key: &str, list: &Option<Vec<String>>) -> Result<(), Fault> {
        let mut seen = Unique::new();
        let mut entries = self.each(key, list);
        entries.try_for_each(|(path, text)| seen.add(&path, text))
    }
}

impl Warnings {
    pub(super) fn add(&mut self, path: &Path, reason: &str) {
        if self.0.len() < MAX_WARNINGS {
            self.0.push(path.fault(reason).0);
        }
    }
}

impl<K: Eq + Hash> Unique<K> {
    pub(super) fn new() -> Self {
        Self(HashSet::new())
    }

    pub(super) fn add(&mut self, path: &Path, key: K) -> Result<(), Fault> {
        path.require(self.0.insert(key), "is a duplicate of an earlier entry")
    }
}
