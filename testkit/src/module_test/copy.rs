//! Copies a user's module into a bed, so that its relative paths work and its backend does not.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use walkdir::WalkDir;

use crate::builder::is_input;
use crate::error::{Error, Result};
use crate::module::{Module, parse_hcl, read_text};

/// Override files count in the order of their names, so this one comes last.
const OVERRIDE: &str = "zzzz_davkeep_test_override.tf";
const LOCK_FILE: &str = ".terraform.lock.hcl";

/// Makes `bed/work`. The copy has the module's own absolute path below `bed/tree`, with the local
/// modules that it calls. All else that `../` can reach is linked.
pub(crate) fn copy_module(module: &Path, bed: &Path) -> Result {
    let root = module.canonicalize().map_err(Error::file("find", module))?;
    let in_tree = |path: &Path| {
        bed.join("tree")
            .join(path.strip_prefix("/").unwrap_or(path))
    };
    let folders = local_modules(&root)?;
    for folder in &folders {
        // A module above the tested one may be a whole repository.
        let depth = if root.starts_with(folder) && *folder != root {
            1
        } else {
            usize::MAX
        };
        let entries = WalkDir::new(folder)
            .follow_links(true)
            .max_depth(depth)
            .into_iter();
        for entry in entries
            .filter_entry(|it| it.depth() == 0 || (is_input(it) && !it.path().starts_with(bed)))
        {
            let entry = match entry {
                // An editor's lock file is a link that leads nowhere.
                Err(error)
                    if error
                        .io_error()
                        .is_some_and(|it| it.kind() == io::ErrorKind::NotFound) =>
                {
                    continue;
                }
                other => other
                    .map_err(io::Error::from)
                    .map_err(Error::file("read", folder))?,
            };
            let (path, target) = (entry.path(), in_tree(entry.path()));
            if entry.file_type().is_dir() && entry.depth() < depth {
                fs::create_dir_all(target).map_err(Error::file("copy", path))?;
            } else if entry.file_type().is_file() && !target.exists() {
                fs::copy(path, target).map_err(Error::file("copy", path))?;
            }
        }
    }
    let above: BTreeSet<&Path> = folders
        .iter()
        .flat_map(|it| it.ancestors().skip(1))
        .collect();
    for folder in above.into_iter().filter(|it| !it.starts_with(&root)) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            // It fails for what has been copied.
            let _ = symlink(entry.path(), in_tree(&entry.path()));
        }
    }

    let work = in_tree(&root);
    fs::write(
        work.join(OVERRIDE),
        "terraform {\n  backend \"local\" {}\n}\n",
    )?;
    if root.join(LOCK_FILE).exists() {
        fs::write(
            work.join(LOCK_FILE),
            versions_of(&read_text(&root.join(LOCK_FILE))?)?,
        )?;
    }
    Ok(symlink(work, bed.join("work"))?)
}

/// `root`, and the folder of each module that it calls by a relative path, at any depth.
fn local_modules(root: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut folders = BTreeSet::new();
    let mut waiting = vec![root.to_owned()];
    while let Some(folder) = waiting.pop() {
        if folders.insert(folder.clone()) {
            let calls = Module::read(&folder)?.calls.into_iter();
            waiting.extend(calls.filter_map(|call| folder.join(call.source).canonicalize().ok()));
        }
    }
    Ok(folders)
}

/// A lock file with only its versions. Its hashes may be of another platform or mirror, and remotefs
/// is the one that comes with this program.
fn versions_of(lock_file: &str) -> Result<String> {
    let mut text = String::new();
    for block in parse_hcl(LOCK_FILE, lock_file)?.blocks() {
        let address = block.labels.first().map_or("", |label| label.as_str());
        if let Some(version) = block.body.attributes().find(|it| it.key() == "version")
            && !address.ends_with("/davkeep/remotefs")
        {
            text += &format!(
                "provider {address:?} {{\n  version = {}\n}}\n",
                version.expr
            );
        }
    }
    Ok(text)
}
