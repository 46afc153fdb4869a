//! The files that an `Include` line names.

use std::path::{Component, Path, PathBuf};

use super::line::Line;
use crate::endpoint::text_or_file::local_path;
use crate::framework::Result;

/// Older versions of ssh take the first two as they stand, and newer ones replace them. `glob`
/// does not know the character classes of the third.
const UNSUPPORTED: [&str; 3] = ["${", "%", "[:"];

pub(super) fn included_files(line: &Line) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for pattern in &line.values {
        let backslash = cfg!(unix).then_some("\\");
        if let Some(part) = UNSUPPORTED
            .into_iter()
            .chain(backslash)
            .find(|part| pattern.contains(part))
        {
            return Err(line.error(&format!(
                "{part} is not supported in Include, so write the path out"
            )));
        }
        let pattern = local_path("~/.ssh").join(line.path(&for_glob_crate(pattern))?);
        let found = glob::glob(&pattern.to_string_lossy());
        let found = found.map_err(|error| line.error(error.msg))?;
        let mut found = found
            .collect::<Result<Vec<_>, _>>()
            .map_err(|error| line.error(&error.to_string()))?;
        found.retain(|file| file.exists() && !file.is_dir() && !is_hidden(file, &pattern));
        // ssh sorts by the text of the whole path, and not name by name.
        found.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        files.extend(found);
    }
    Ok(files)
}

/// For ssh, `**` is no more than `*`.
fn for_glob_crate(pattern: &str) -> String {
    let mut characters: Vec<char> = pattern.chars().collect();
    characters.dedup_by(|a, b| *a == '*' && *b == '*');
    characters.into_iter().collect()
}

/// No wildcard matches the dot that starts a name. With its own option for that, `glob` would not
/// find a dot file for `.*` either.
fn is_hidden(file: &Path, pattern: &Path) -> bool {
    let has_dot = |name: Component| name.as_os_str().as_encoded_bytes().starts_with(b".");
    let mut names = file.components().rev().zip(pattern.components().rev());
    names.any(|(name, pattern)| has_dot(name) && !has_dot(pattern))
}
