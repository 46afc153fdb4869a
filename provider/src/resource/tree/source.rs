//! The local directory of a tree, and how it differs from the host.

use std::fmt::{self, Display};
use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};
use wildmatch::WildMatch;

use super::manifest::{Digests, Drift, Manifest, Modes};
use super::model::{Exclude, TreeModel};
use crate::endpoint::local_path;
use crate::framework::{Diagnostic, Model, Result};
use crate::remote::{Content, RemotePath};
use crate::resource::location::accent_hint;

pub(super) const ORDINARY_MODE: u32 = 0o644;

/// The names of what Terraform and Git keep beside a configuration. Each holds secrets.
const NEVER_COPIED: [&str; 8] = [
    ".git",
    ".terraform*",
    ".tofurc",
    "*.tfstate*",
    "*.tfvars",
    "*.tfvars.json",
    "*.tfplan",
    "tfplan",
];

/// How many names a plan shows of the files that it writes.
const WRITES_SHOWN: usize = 3;
/// A removal is what a reviewer must not miss.
const REMOVALS_SHOWN: usize = 100;

/// What the host is to have.
#[derive(Default)]
pub(super) struct Source {
    root: PathBuf,
    pub(super) files: Digests,
    /// `None` where they are not known, as on Windows.
    pub(super) modes: Option<Modes>,
}

/// `source_dir`, which has been found but not read.
pub(super) struct SourceDir {
    root: PathBuf,
    exclude: Exclude,
}

impl Source {
    /// What a pinned tree is to have, if it needs nothing from `source_dir` for that.
    pub(super) fn still_pinned(
        prior: &TreeModel,
        config: &TreeModel,
        manifest: &Manifest,
    ) -> Result<Option<Self>> {
        let has_same_version =
            config.content_version.is_known() && config.content_version == prior.content_version;
        if !has_same_version || config.exclude.has_unknown() || manifest.unfinished {
            return Ok(None);
        }
        let source = Self::as_copied(manifest, config)?;
        let mut drifted = manifest.drift.keys();
        let has_drifted = drifted.any(|path| source.files.contains_key(path));
        Ok((!has_drifted).then_some(source))
    }

    /// What was copied last, without what is excluded now. It has no file to open.
    pub(super) fn as_copied(manifest: &Manifest, config: &TreeModel) -> Result<Self> {
        let exclude = Exclude::parse(config)?;
        let mut files = manifest.files.clone();
        files.retain(|path, _| !exclude.covers(Path::new(&path.to_relative())));
        Ok(Self {
            files,
            ..Self::default()
        })
    }

    /// Whether there is nothing to do. Modes that were never copied wait for another change.
    pub(super) fn is_copied(&self, host: &Manifest) -> bool {
        let has_modes = self.modes.is_none() || host.modes.is_none() || self.modes == host.modes;
        let is_intact = !host.unfinished && host.unconfirmed.is_empty() && host.drift.is_empty();
        is_intact && has_modes && self.files == host.files
    }

    /// `None` for an ordinary file.
    pub(super) fn mode(&self, path: &RemotePath) -> Option<u32> {
        self.modes.as_ref()?.get(path).copied()
    }

    pub(super) fn has_new_mode(&self, host: &Manifest, path: &RemotePath) -> bool {
        self.modes.is_some() && self.mode(path) != host.mode(path)
    }

    /// Fails unless the file still has the content that the scan saw.
    pub(super) async fn open(&self, path: &RemotePath) -> Result<Content> {
        let local = self.root.join(path.to_relative());
        let content = Content::from_file(&local).and_then(Content::into_memory_if_small);
        let content = content.map_err(|cause| unusable(&local, cause))?;
        let digest = content.sha256().await;
        let digest = digest.map_err(|cause| unusable(&local, cause))?;
        if self.files.get(path) != Some(&hex::encode(digest)) {
            return Err(changed(local.display()));
        }
        Ok(content)
    }
}

impl SourceDir {
    /// `None` while the directory or a pattern is unknown.
    pub(super) fn find(config: &TreeModel) -> Result<Option<Self>> {
        let Some(directory) = config.source_dir.as_deref() else {
            return Ok(None);
        };
        if config.exclude.has_unknown() {
            return Ok(None);
        }
        let root = local_path(directory)
            .canonicalize()
            .and_then(only_directory);
        Ok(Some(Self {
            root: root.map_err(|cause| missing(directory, &cause))?,
            exclude: Exclude::parse(config)?,
        }))
    }

    /// Reads every file.
    pub(super) async fn scan(self) -> Result<Source> {
        let scan = tokio::task::spawn_blocking(move || {
            let mut files = Digests::new();
            let mut modes = Modes::new();
            for (path, local) in self.walk()? {
                let (digest, mode) = examine(&local).map_err(|cause| unusable(&local, cause))?;
                if mode != ORDINARY_MODE {
                    modes.insert(path.clone(), mode);
                }
                files.insert(path, digest);
            }
            Ok(Source {
                root: self.root,
                files,
                modes: cfg!(unix).then_some(modes),
            })
        });
        scan.await.expect("the scan does not panic")
    }

    /// Each file's path in the tree, and its local one. No file is opened.
    pub(super) fn walk(&self) -> Result<Vec<(RemotePath, PathBuf)>> {
        let root = &self.root;
        let is_excluded = |path: &Path| path != root && self.exclude.matches(below(root, path));
        let entries = WalkDir::new(root).follow_links(true).into_iter();
        let mut entries = entries.filter_entry(|entry| !is_excluded(entry.path()));
        let never_copied = NEVER_COPIED.map(WildMatch::new_case_insensitive);
        let mut files = Vec::new();
        let mut refused = Vec::new();
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) => entry,
                // Such as a broken link, which never reaches the filter.
                Err(error) if error.path().is_some_and(is_excluded) => continue,
                Err(error) => return Err(unusable(root, error)),
            };
            let is_refused = below(root, &target(root, &entry)?).iter().any(|name| {
                let name = name.to_string_lossy();
                never_copied.iter().any(|pattern| pattern.matches(&name))
            });
            if is_refused {
                refused.push(below(root, entry.path()).display().to_string());
                if entry.file_type().is_dir() {
                    entries.skip_current_dir();
                }
            } else if !entry.file_type().is_dir() {
                files.push((path_in_tree(root, &entry)?, entry.into_path()));
            }
        }
        if !refused.is_empty() {
            return Err(would_publish(refused));
        }
        Ok(files)
    }
}

pub(super) fn changed(name: impl Display) -> Diagnostic {
    Diagnostic::error(
        format!("{name} has changed since the plan"),
        "Apply again when nothing is writing to source_dir. If this apply builds it, set \
         content_version, so that it is read only after the build.",
    )
}

/// An empty source usually means a failed build or a missing mount.
pub(super) fn empty() -> Diagnostic {
    let error = Diagnostic::error(
        "source_dir holds no file",
        "The apply needs its files, and changes nothing on the host without them. Check source_dir \
         and exclude. To delete all files, remove this resource.",
    );
    error.at(TreeModel::names().source_dir)
}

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

/// What a symbolic link points to. Anything else stands for itself.
fn target(root: &Path, entry: &DirEntry) -> Result<PathBuf> {
    let local = entry.path();
    if !entry.path_is_symlink() {
        return Ok(local.to_owned());
    }
    let target = local.canonicalize().ok().filter(|it| it.starts_with(root));
    target.ok_or_else(|| unusable(local, "it is a symbolic link that leads out of source_dir"))
}

fn path_in_tree(root: &Path, entry: &DirEntry) -> Result<RemotePath> {
    let local = entry.path();
    if !entry.file_type().is_file() {
        return Err(unusable(local, "it is not a regular file"));
    }
    let names: Option<Vec<&str>> = below(root, local)
        .iter()
        .map(|name| name.to_str())
        .collect();
    let names = names.ok_or_else(|| unusable(local, "its name is not UTF-8"))?;
    let path = names.join("/").parse();
    path.map_err(|reason: String| unusable(local, reason))
}

/// A file's digest, and the mode that it gets on the host.
fn examine(local: &Path) -> io::Result<(String, u32)> {
    use sha2::Digest;

    let file = File::open(local)?;
    let mode = mode_on_host(&file.metadata()?);
    let mut hasher = sha2::Sha256::new();
    Content::from_open_file(file)?.for_each_piece(|piece| {
        hasher.update(piece);
        Ok(())
    })?;
    Ok((hex::encode(hasher.finalize()), mode))
}

/// Who may read and who may run is copied. Only the owner may write, so that checkouts under the
/// usual umasks agree.
#[cfg(unix)]
fn mode_on_host(local: &Metadata) -> u32 {
    std::os::unix::fs::MetadataExt::mode(local) & 0o755 | 0o600
}

#[cfg(not(unix))]
fn mode_on_host(_: &Metadata) -> u32 {
    ORDINARY_MODE
}

fn below<'a>(root: &Path, path: &'a Path) -> &'a Path {
    path.strip_prefix(root).unwrap_or(path)
}

fn only_directory(path: PathBuf) -> io::Result<PathBuf> {
    if path.is_dir() {
        Ok(path)
    } else {
        Err(io::ErrorKind::NotADirectory.into())
    }
}

fn missing(directory: &str, cause: &io::Error) -> Diagnostic {
    let hint = accent_hint(directory);
    Diagnostic::error(
        format!("cannot read {directory}: {cause}"),
        format!(
            "The apply needs it, and changes nothing on the host without it. Check source_dir. If \
             it is built, set content_version: a plan then never needs it.{hint}"
        ),
    )
    .at(TreeModel::names().source_dir)
}

fn would_publish(mut paths: Vec<String>) -> Diagnostic {
    paths.sort();
    let error = Diagnostic::error(
        format!("source_dir would publish {}", paths.join(", ")),
        format!(
            "Terraform's state, variables and plans hold secrets, and so may Git's history. Give \
             the tree a folder of its own, or add these to exclude: {NEVER_COPIED:?}."
        ),
    );
    error.at(TreeModel::names().source_dir)
}

fn unusable(local: &Path, cause: impl Display) -> Diagnostic {
    Diagnostic::error(
        format!("cannot copy {local:?}: {cause}"),
        "Fix it, or leave it out with exclude.",
    )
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
