//! How the source differs from the host.

use std::fmt;

use super::manifest::{Drift, Manifest};
use super::source::Source;
use crate::remote::RemotePath;

/// How many names a plan shows of the files that it writes.
const WRITES_SHOWN: usize = 3;
/// A removal is what a reviewer must not miss.
const REMOVALS_SHOWN: usize = 100;

#[derive(Default)]
pub(super) struct Changes {
    pub(super) added: Vec<RemotePath>,
    pub(super) changed: Vec<RemotePath>,
    pub(super) removed: Vec<RemotePath>,
    /// The source no longer has these, but someone has edited them on the host.
    pub(super) left: Vec<RemotePath>,
}

impl Changes {
    pub(super) fn between(host: &Manifest, source: &Source) -> Self {
        let mut changes = Self::default();
        for (path, digest) in &source.files {
            let list = match (host.files.get(path), host.drift.get(path)) {
                (None, _) | (_, Some(Drift::Missing)) => &mut changes.added,
                (Some(old), None) if old == digest && !source.has_new_mode(host, path) => continue,
                _ => &mut changes.changed,
            };
            list.push(path.clone());
        }
        for path in host.paths().filter(|it| !source.files.contains_key(it)) {
            match host.drift.get(path) {
                _ if host.shared.contains(path) => {}
                None => changes.removed.push(path.clone()),
                Some(Drift::Edited) => changes.left.push(path.clone()),
                Some(Drift::Missing) => {}
            }
        }
        changes
    }

    pub(super) fn is_empty(&self) -> bool {
        self.added.is_empty() && self.changed.is_empty() && self.removed.is_empty()
    }

    /// The attribute `changes`. It ends with the start of the new digest, because Terraform hides a
    /// value that stays the same, as this would if one file were edited twice.
    pub(super) fn giving(&self, digest: &str) -> String {
        format!("{self}, giving {}", &digest[..8])
    }
}

impl fmt::Display for Changes {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let added = describe(&self.added, "added", first_names);
        let changed = describe(&self.changed, "changed", first_names);
        let removed = describe(&self.removed, "removed", all_names);
        write!(out, "{added}, {changed}, {removed}")
    }
}

/// Names each path up to a limit, and counts the rest.
pub(super) fn all_names(paths: &[RemotePath]) -> String {
    match paths.split_at_checked(REMOVALS_SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{}, and {} more", join(shown), rest.len()),
        _ => join(paths),
    }
}

fn first_names(paths: &[RemotePath]) -> String {
    match paths.split_at_checked(WRITES_SHOWN) {
        Some((shown, [_, ..])) => format!("{}, ...", join(shown)),
        _ => join(paths),
    }
}

fn describe(paths: &[RemotePath], verb: &str, names: fn(&[RemotePath]) -> String) -> String {
    if paths.is_empty() {
        return format!("0 {verb}");
    }
    format!("{} {verb} ({})", paths.len(), names(paths))
}

fn join(paths: &[RemotePath]) -> String {
    let names: Vec<String> = paths.iter().map(RemotePath::to_relative).collect();
    names.join(", ")
}
