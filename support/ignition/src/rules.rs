//! What the rules for values share. Each is that of `ignition-validate`.
//!
//! A config of any spec is read into the newest types, so the rules ask for its version.

use super::findings::{Fault, Path, Warnings};

pub(super) struct Rules {
    /// The `3` of spec 3.3.
    pub(super) minor: u64,
    pub(super) warnings: Warnings,
}

impl Rules {
    pub(super) fn advise(&mut self, path: &Path, holds: bool, reason: &str) {
        if !holds {
            self.warnings.add(path, reason);
        }
    }
}

/// To Ignition, an empty string is mostly the same as none.
pub(super) fn text(value: &Option<String>) -> &str {
    value.as_deref().unwrap_or_default()
}

pub(super) fn has_entries<T>(list: &Option<Vec<T>>) -> bool {
    list.as_ref().is_some_and(|list| !list.is_empty())
}

pub(super) fn check_absolute(at: &Path, path: &str) -> Result<(), Fault> {
    at.require(!path.is_empty(), "is missing")?;
    at.require(path.starts_with('/'), "must be an absolute path")?;
    at.require(
        simplified(path) == path,
        "may hold no . or .., no double slash and no final slash",
    )
}

/// An absolute path without `.`, `..` and needless slashes.
pub(super) fn simplified(path: &str) -> String {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()),
            _ => names.push(name),
        }
    }
    format!("/{}", names.join("/"))
}
