//! The local directory of a tree.

use std::fmt::Display;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use icu_normalizer::ComposingNormalizer;
use walkdir::{DirEntry, WalkDir};

use super::manifest::Digests;
use super::model::TreeModel;
use crate::endpoint::local_path;
use crate::framework::{Diagnostic, Model, Result};
use crate::remote::{Content, RemotePath};
use crate::resource::path::accent_hint;

pub(super) struct Source {
    root: PathBuf,
    pub(super) files: Digests,
}

/// Each pattern matches a whole path in the tree.
pub(super) struct Exclude(Vec<Pattern>);

impl Source {
    /// Reads every file. `None` while the directory or a pattern is unknown.
    pub(super) async fn scan(config: &TreeModel) -> Result<Option<Self>> {
        let Some(directory) = config.source_dir.as_deref() else {
            return Ok(None);
        };
        if config.exclude.has_unknown() {
            return Ok(None);
        }
        let root = local_path(directory)
            .canonicalize()
            .and_then(only_directory);
        let root = root.map_err(|cause| missing(directory, &cause))?;
        let exclude = Exclude::parse(config)?;
        let walk = tokio::task::spawn_blocking(move || Self::walk(root, &exclude));
        walk.await.expect("the walk does not panic").map(Some)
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

    fn walk(root: PathBuf, exclude: &Exclude) -> Result<Self> {
        let is_excluded = |path: &Path| path != root && exclude.matches(below(&root, path));
        let entries = WalkDir::new(&root).follow_links(true).into_iter();
        let mut files = Digests::new();
        for entry in entries.filter_entry(|entry| !is_excluded(entry.path())) {
            match entry {
                Ok(entry) => files.extend(examine(&root, &entry)?),
                // Such as a broken link, which never reaches the filter.
                Err(error) if error.path().is_some_and(is_excluded) => {}
                Err(error) => return Err(unusable(&root, error)),
            }
        }
        Ok(Self { root, files })
    }
}

impl Exclude {
    /// As in .gitignore, a pattern without a slash inside it matches at any depth.
    pub(super) fn parse(config: &TreeModel) -> Result<Self> {
        let given = config.exclude.known().into_iter().flat_map(|set| &set.0);
        let mut patterns = Vec::new();
        for text in given.filter_map(|text| text.as_deref()) {
            let invalid = |reason: &str| {
                Diagnostic::error(format!("invalid pattern {text:?}"), reason)
                    .at(TreeModel::names().exclude)
            };
            if text.starts_with('!') {
                return Err(invalid(
                    "A pattern cannot be negated. Write [!] for that character.",
                ));
            }
            let trimmed = text.trim_end_matches('/');
            let whole = if trimmed.contains('/') {
                trimmed
                    .trim_start_matches("./")
                    .trim_start_matches('/')
                    .to_owned()
            } else {
                format!("**/{trimmed}")
            };
            patterns.push(Pattern::new(&whole).map_err(|error| invalid(error.msg))?);
        }
        Ok(Self(patterns))
    }

    fn matches(&self, path: &Path) -> bool {
        let options = MatchOptions {
            require_literal_separator: true,
            ..MatchOptions::new()
        };
        // Terraform has composed the accents in the patterns.
        let path = ComposingNormalizer::new_nfc()
            .normalize(&path.to_string_lossy())
            .into_owned();
        self.0
            .iter()
            .any(|pattern| pattern.matches_with(&path, options))
    }
}

pub(super) fn changed(name: impl Display) -> Diagnostic {
    Diagnostic::error(
        format!("{name} has changed since the plan"),
        "Apply again when nothing is writing to source_dir.",
    )
}

/// A file's path in the tree, and its digest. `None` for a directory.
fn examine(root: &Path, entry: &DirEntry) -> Result<Option<(RemotePath, String)>> {
    let local = entry.path();
    let leads_outside = || !local.canonicalize().is_ok_and(|it| it.starts_with(root));
    if entry.path_is_symlink() && leads_outside() {
        return Err(unusable(
            local,
            "it is a symbolic link that leads out of source_dir",
        ));
    }
    if entry.file_type().is_dir() {
        return Ok(None);
    }
    if !entry.file_type().is_file() {
        return Err(unusable(local, "it is not a regular file"));
    }
    let names: Option<Vec<&str>> = below(root, local)
        .iter()
        .map(|name| name.to_str())
        .collect();
    let names = names.ok_or_else(|| unusable(local, "its name is not UTF-8"))?;
    let path = names
        .join("/")
        .parse()
        .map_err(|reason: String| unusable(local, reason))?;
    let digest = hash(local).map_err(|cause| unusable(local, cause))?;
    Ok(Some((path, digest)))
}

fn hash(local: &Path) -> io::Result<String> {
    use sha2::Digest;

    let mut hasher = sha2::Sha256::new();
    Content::from_open_file(File::open(local)?)?.for_each_piece(|piece| {
        hasher.update(piece);
        Ok(())
    })?;
    Ok(hex::encode(hasher.finalize()))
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
            "Nothing was changed on the host. Check source_dir. To destroy a tree whose source is \
             gone, add -refresh=false.{hint}"
        ),
    )
    .at(TreeModel::names().source_dir)
}

fn unusable(local: &Path, cause: impl Display) -> Diagnostic {
    Diagnostic::error(
        format!("cannot copy {local:?}: {cause}"),
        "Fix it, or leave it out with exclude.",
    )
}
