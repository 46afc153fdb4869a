//! Finds the crates of the workspace.

use std::fs;
use std::path::{Path, PathBuf};

pub(crate) fn root() -> PathBuf {
    if let Some(checkout) = std::env::var_os("DAVKEEP_SOURCES") {
        return checkout.into();
    }
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let root = package.parent().expect("the tests are in the workspace");
    root.to_owned()
}

/// The root file of every library, program and test target.
pub(crate) fn crate_roots() -> Vec<PathBuf> {
    let workspace = manifest(&root());
    let members = workspace["workspace"]["members"].as_array();
    let mut roots = Vec::new();
    for member in members.expect("the workspace lists its members") {
        let package = root().join(member.as_str().expect("a member is a path"));
        let found = crate_roots_of(&package);
        assert!(!found.is_empty(), "found no crate in {}", show(&package));
        roots.extend(found);
    }
    roots
}

fn crate_roots_of(package: &Path) -> Vec<PathBuf> {
    let mut roots = vec![package.join("src/lib.rs"), package.join("src/main.rs")];
    for folder in ["src/bin", "tests", "examples"] {
        for entry in entries(&package.join(folder)) {
            roots.push(entry.join("main.rs"));
            roots.push(entry);
        }
    }
    let manifest = manifest(package);
    for kind in ["bin", "test"] {
        let targets = manifest.get(kind).and_then(toml::Value::as_array);
        for target in targets.into_iter().flatten() {
            if let Some(path) = target.get("path").and_then(toml::Value::as_str) {
                roots.push(package.join(path));
            }
        }
    }
    roots.retain(|root| root.is_file() && root.extension() == Some("rs".as_ref()));
    roots.sort();
    roots.dedup();
    roots
}

fn manifest(folder: &Path) -> toml::Table {
    let text = fs::read_to_string(folder.join("Cargo.toml")).expect("the manifest is there");
    text.parse().expect("the manifest is TOML")
}

/// What a folder holds, sorted. A missing folder holds nothing.
pub(crate) fn entries(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    let mut paths: Vec<PathBuf> = entries
        .map(|entry| entry.expect("the folder can be listed").path())
        .collect();
    paths.sort();
    paths
}

/// A path as a message shows it, which is relative to the workspace.
pub(crate) fn show(path: &Path) -> String {
    let relative = path.strip_prefix(root()).unwrap_or(path);
    relative.display().to_string()
}
