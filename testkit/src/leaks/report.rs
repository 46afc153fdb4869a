//! What a scan found, and what it did not look at.

use std::fmt;
use std::sync::LazyLock;

use regex::bytes::Regex;
use wildmatch::WildMatch;

use crate::error::{Error, Result, Skipped};

/// The result of a [`Scan`](crate::Scan). No field holds a secret.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    pub leaks: Vec<Leak>,
    /// How many files and pipes were searched.
    pub files: usize,
    /// How many of them were, or held, a state or a plan. They are counted only for
    /// [`Scan::sensitive_values`](crate::Scan::sensitive_values).
    pub states: usize,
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
    /// Where the secret came from, if that is known.
    pub source: Option<String>,
    pub kind: LeakKind,
}

/// The rule that a [`Leak`] breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LeakKind {
    /// A secret that was given to the scan, or that is ephemeral, is stored or printed.
    Secret,
    /// A provider has stored a write-only value, or its plain digest.
    WriteOnly,
    /// A value that is marked as sensitive is stored.
    Sensitive,
}

static INSTANCE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u)\[([0-9]+|"(\\.|[^"\\])*")\]"#).expect("the pattern is valid")
});

impl Leak {
    /// Whether `pattern` names its attribute, or something that holds it. `*` is any text, and the
    /// keys of instances may be left out.
    pub fn is_at(&self, pattern: &str) -> bool {
        let name = self.attribute.as_deref().unwrap_or_default();
        let without_keys = INSTANCE_KEY.replace_all(name.as_bytes(), b"");
        let patterns = ["", ".*", "[*"].map(|end| WildMatch::new(&format!("{pattern}{end}")));
        let names = [name, &String::from_utf8_lossy(&without_keys)];
        self.attribute.is_some()
            && names
                .iter()
                .any(|name| patterns.iter().any(|it| it.matches(name)))
    }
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
            Some(attribute) => write!(out, "{}: {attribute} ({})", self.place, self.form)?,
            None => write!(out, "{} ({})", self.place, self.form)?,
        }
        self.source
            .iter()
            .try_for_each(|source| write!(out, ", from {source}"))
    }
}
