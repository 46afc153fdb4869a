//! What a scan found, and what it did not look at.

use std::fmt;

use crate::{Error, Result};

/// The result of a [`Scan`](crate::Scan). No field holds a secret.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    pub leaks: Vec<Leak>,
    /// How many files and pipes were searched.
    pub files: usize,
    /// Their size, before anything was unpacked.
    pub bytes: u64,
    /// What was left out on purpose, or has no content.
    pub skipped: Vec<Skipped>,
    /// What could not be searched, or only in part. A secret may be there.
    pub unsearched: Vec<Skipped>,
}

/// A place where a secret was found. No field holds the secret.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Leak {
    /// The file; a member of an archive follows a `!`.
    pub place: String,
    /// The attribute, or else the line, where the file's format tells it.
    pub attribute: Option<String>,
    /// How it is spelled there, such as `raw` or `SHA-256 as hex, inside base64`.
    pub form: String,
}

/// A place that was not searched, and why.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Skipped {
    pub place: String,
    pub reason: String,
}

impl Report {
    /// The leaks. Finding none is an error if something could not be searched, because it then proves nothing.
    pub fn into_leaks(self) -> Result<Vec<Leak>> {
        if self.leaks.is_empty() && !self.unsearched.is_empty() {
            return Err(Error::Unsearched(self.unsearched));
        }
        Ok(self.leaks)
    }
}

impl fmt::Display for Leak {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let attribute = self
            .attribute
            .as_ref()
            .map(|attribute| format!(": {attribute}"))
            .unwrap_or_default();
        write!(out, "{}{attribute} ({})", self.place, self.form)
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.place, self.reason)
    }
}
