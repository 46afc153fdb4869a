//! What a scan found, and what it did not look at.

use std::fmt;

use crate::error::{Error, Result, Skipped};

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
    /// The file. The name of an archive's member follows a `!`.
    pub place: String,
    /// The attribute, or else the line, if the file's format has them.
    pub attribute: Option<String>,
    /// How it is spelled there, such as `raw` or `SHA-256 as hex, inside base64`.
    pub form: String,
}

impl Report {
    /// The leaks. If something could not be searched, finding none proves nothing and is an error.
    pub fn into_leaks(self) -> Result<Vec<Leak>> {
        if self.leaks.is_empty() && !self.unsearched.is_empty() {
            return Err(Error::Unsearched(self.unsearched));
        }
        Ok(self.leaks)
    }
}

impl fmt::Display for Leak {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.attribute {
            Some(attribute) => write!(out, "{}: {attribute} ({})", self.place, self.form),
            None => write!(out, "{} ({})", self.place, self.form),
        }
    }
}
