//! How the source differs from the host.

use std::fmt;

use super::manifest::Digests;
use crate::remote::RemotePath;

/// How many names of each kind a plan shows.
const NAMES_SHOWN: usize = 3;

#[derive(Default)]
pub(super) struct Changes {
    pub(super) added: Vec<RemotePath>,
    pub(super) changed: Vec<RemotePath>,
    pub(super) removed: Vec<RemotePath>,
}

impl Changes {
    pub(super) fn between(host: &Digests, source: &Digests) -> Self {
        let mut changes = Self::default();
        for (path, digest) in source {
            match host.get(path) {
                None => changes.added.push(path.clone()),
                Some(old) if old != digest => changes.changed.push(path.clone()),
                Some(_) => {}
            }
        }
        let removed = host.keys().filter(|path| !source.contains_key(path));
        changes.removed = removed.cloned().collect();
        changes
    }
}

impl fmt::Display for Changes {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let added = describe(&self.added, "added");
        let changed = describe(&self.changed, "changed");
        let removed = describe(&self.removed, "removed");
        write!(out, "{added}, {changed}, {removed}")
    }
}

fn describe(paths: &[RemotePath], verb: &str) -> String {
    if paths.is_empty() {
        return format!("0 {verb}");
    }
    let shown = paths.iter().take(NAMES_SHOWN);
    let mut names: Vec<String> = shown.map(RemotePath::to_relative).collect();
    if paths.len() > NAMES_SHOWN {
        names.push("...".to_owned());
    }
    format!("{} {verb} ({})", paths.len(), names.join(", "))
}
