//! Copies a scenario's files into a working folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

use walkdir::{DirEntry, WalkDir};

use crate::error::{Error, Result};

/// Copies `tests/scenarios/<scenario>`, or else the folder at that path, into `work`.
pub(crate) fn copy_scenario(scenario: &Path, work: &Path) -> Result {
    let source = find_scenario(scenario)?;
    let entries = WalkDir::new(&source).follow_links(true).into_iter();
    for entry in entries.filter_entry(is_input) {
        let entry = entry
            .map_err(io::Error::from)
            .map_err(Error::file("read", &source))?;
        let path = entry.path();
        let target = work.join(path.strip_prefix(&source).unwrap_or(path));
        if entry.file_type().is_dir() {
            fs::create_dir_all(target).map_err(Error::file("copy", path))?;
        } else {
            fs::copy(path, target).map_err(Error::file("copy", path))?;
        }
    }
    Ok(())
}

fn find_scenario(scenario: &Path) -> Result<PathBuf> {
    let named = Path::new("tests/scenarios").join(scenario);
    if named.is_dir() {
        return Ok(named);
    }
    if scenario.is_dir() {
        return Ok(scenario.to_owned());
    }
    Err(Error::Missing(format!(
        "no scenario: neither {} nor {} is a folder",
        named.display(),
        scenario.display()
    )))
}

/// The state and providers of a manual run are no input. They would start the scenario half-way.
fn is_input(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    !name.starts_with(".terraform") && !name.starts_with("terraform.tfstate") && name != ".git"
}
