//! The set of revocations, and the file names that store it.
//!
//! Each revocation is an empty file, because that fits on a disk that is full.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use davkeep_disk::durable;

use crate::error::Result;
use crate::serial::{self, Millis};

/// Separates the name from the time in a file's name. No client's name contains it.
const SEPARATOR: char = '+';

/// What has been revoked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Revocations {
    /// The names of all other files: those of single certificates, and those of enrolments.
    serials: HashSet<String>,
    /// Every certificate that was issued to the name up to this time is revoked.
    names: HashMap<String, Millis>,
}

impl Revocations {
    pub(super) fn read(folder: &Path) -> Result<Self> {
        let mut revocations = Self::default();
        for file_name in durable::names(folder)? {
            if let Some((name, until)) = file_name.split_once(SEPARATOR)
                && let Ok(until) = until.parse()
            {
                revocations.add_name(name, until);
            } else {
                revocations.serials.insert(file_name);
            }
        }
        Ok(revocations)
    }

    /// Whether a certificate is revoked. `serial` is spelled as in
    /// [`Summary::serial`](crate::Summary::serial).
    pub fn contains(&self, name: &str, serial: &str) -> bool {
        if self.serials.contains(serial) {
            return true;
        }
        let Some(&until) = self.names.get(name) else {
            return false;
        };
        // A serial without a time is from version 0.1.0, which is older than any revoked name.
        serial::issued_at(serial).is_none_or(|issued_at| issued_at <= until)
    }

    /// Whether an enrolment is revoked, by itself or with its name. Its ID is made like a serial.
    pub fn contains_enrolment(&self, name: &str, id: &str) -> bool {
        self.serials.contains(&file_for_enrolment(name, id)) || self.contains(name, id)
    }

    /// Adds the revocations of `other`.
    pub fn extend(&mut self, other: &Self) {
        self.serials.extend(other.serials.iter().cloned());
        for (name, &until) in &other.names {
            self.add_name(name, until);
        }
    }

    /// The time of issue for a new certificate of `name`. It lies after every revocation of that
    /// name, even if the clock went back.
    pub(super) fn next_issue_time(&self, name: &str) -> Millis {
        match self.names.get(name) {
            Some(until) => serial::now().max(until.saturating_add(1)),
            None => serial::now(),
        }
    }

    /// The file names of the revocations that are in `self` but not in `stored`.
    pub(super) fn files_missing_from(&self, stored: &Self) -> Vec<String> {
        let mut files: Vec<String> = self.serials.difference(&stored.serials).cloned().collect();
        for (name, &until) in &self.names {
            let stored_until = stored.names.get(name);
            if stored_until.is_none_or(|&stored_until| stored_until < until) {
                files.push(file_for_name(name, until));
            }
        }
        files
    }

    fn add_name(&mut self, name: &str, until: Millis) {
        let latest = self.names.entry(name.to_owned()).or_default();
        *latest = until.max(*latest);
    }
}

/// The name of the file that revokes all certificates issued to `name` up to the time `until`.
pub(super) fn file_for_name(name: &str, until: Millis) -> String {
    format!("{name}{SEPARATOR}{until}")
}

/// The name is part of it, so that whoever may revoke one name cannot end another's enrolment.
pub(super) fn file_for_enrolment(name: &str, id: &str) -> String {
    format!("{name}={id}")
}
