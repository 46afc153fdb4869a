//! Finds the states that belong to a folder, but that a scan of its files does not reach.

use std::fs;
use std::path::Path;
use std::process::Command;

use davkeep_testkit::Skipped;
use serde_json::Value;
use walkdir::WalkDir;
use wildmatch::WildMatch;

use crate::arguments::Arguments;

/// A pipe among the paths is taken to be that state.
pub(crate) fn states(arguments: &Arguments) -> Vec<Skipped> {
    if arguments
        .paths
        .iter()
        .any(|path| !path.is_dir() && !path.is_file())
    {
        return Vec::new();
    }
    let is_excluded = |path: &Path| {
        let names = [
            path.file_name().unwrap_or_default().as_ref(),
            path.strip_prefix(".").unwrap_or(path),
        ];
        let globs = arguments
            .exclude
            .iter()
            .map(|glob| WildMatch::new(glob.trim_start_matches("./").trim_end_matches('/')));
        globs.into_iter().any(|glob| {
            names
                .iter()
                .any(|name: &&Path| glob.matches(&name.to_string_lossy()))
        })
    };
    let mut found = Vec::new();
    for root in arguments.paths.iter().filter(|path| path.is_dir()) {
        let entries = WalkDir::new(root)
            .into_iter()
            .filter_entry(|it| it.depth() == 0 || !is_excluded(it.path()));
        for entry in entries.flatten() {
            let path = entry.path();
            if path.ends_with(".terraform/terraform.tfstate") {
                found.extend(why_in_backend(path).map(|reason| Skipped::new(path, reason)));
            }
            if (entry.depth() == 0 || path.join(".git").exists())
                && !is_excluded(&path.join(".git"))
                && is_in_git(path)
            {
                let reason = "Git's history has a state or a plan; pipe `git log --all --patch --text` into the scan, or exclude .git";
                found.push(Skipped::new(path, reason.to_owned()));
            }
        }
    }
    found
}

fn why_in_backend(file: &Path) -> Option<String> {
    let json: Value = serde_json::from_slice(&fs::read(file).ok()?).ok()?;
    let backend = json.get("backend").or(json.get("state_store"))?;
    let local = backend["config"]["path"].as_str().unwrap_or_default();
    let is_here =
        backend["type"] == "local" && Path::new(local).is_relative() && !local.contains("..");
    (!is_here && !backend.is_null()).then(|| {
        format!(
            "the state is in the backend {}; pipe `terraform state pull` into the scan",
            backend["type"]
        )
    })
}

fn is_in_git(folder: &Path) -> bool {
    let real = folder.canonicalize().unwrap_or_default();
    if !real.ancestors().any(|it| it.join(".git").exists()) {
        return false;
    }
    let mut git = Command::new("git");
    git.args([
        "log",
        "--all",
        "-1",
        "--format=%h",
        "--",
        "*.tfstate",
        "*.tfstate.backup",
        "*tfplan",
    ]);
    // A history that cannot be read may have one.
    !git.current_dir(folder)
        .output()
        .is_ok_and(|it| it.status.success() && it.stdout.is_empty())
}
