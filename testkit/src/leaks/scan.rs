//! Decides which files to search.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;
use wildmatch::WildMatch;

use super::forms::Forms;
use super::search::Search;
use super::{Report, Secret};
use crate::{Error, Result};

/// A search for any number of secrets, which also tells what it did not search.
///
/// ```
/// use davkeep_testkit::{Scan, Secret};
///
/// let folder = tempfile::tempdir()?;
/// std::fs::write(folder.path().join("token.txt"), "open-sesame")?;
/// let report = Scan::new([Secret::from("open-sesame")]).exclude("*.txt").search([folder.path()])?;
/// assert_eq!((report.leaks.len(), report.skipped.len()), (0, 1));
/// # Ok::<(), davkeep_testkit::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Scan {
    secrets: Vec<Secret>,
    excluded: Vec<WildMatch>,
}

impl Scan {
    pub fn new(secrets: impl IntoIterator<Item = Secret>) -> Self {
        Self {
            secrets: secrets.into_iter().collect(),
            excluded: Vec::new(),
        }
    }

    /// Leaves out each file or folder whose name matches, or whose path does, as given or below the searched folder.
    ///
    /// `?` is any one character. `*` is any number of them, `/` included.
    pub fn exclude(mut self, glob: &str) -> Self {
        self.excluded.push(WildMatch::new(
            glob.trim_start_matches("./").trim_end_matches('/'),
        ));
        self
    }

    /// Searches files, pipes, and folders with all below them. `-` is standard input.
    ///
    /// It leaves out `.terraform/providers` and the files that the secrets came from.
    /// It does not follow a link to a folder, unless that link is one of `paths` or a module of `terraform init`.
    pub fn search(&self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Report> {
        if self.secrets.is_empty() {
            return Err(Error::Missing(
                "no secret was given, so there is nothing to search for".to_owned(),
            ));
        }
        let forms = Forms::of(&self.secrets)?;
        let paths: Vec<PathBuf> = paths
            .into_iter()
            .map(|path| path.as_ref().to_owned())
            .collect();
        let mut walk = Walk {
            excluded: &self.excluded,
            sources: self
                .secrets
                .iter()
                .filter_map(|secret| secret.source.as_deref())
                .collect(),
            roots: paths
                .iter()
                .filter_map(|path| path.canonicalize().ok())
                .collect(),
            search: Search::new(&forms),
        };
        for path in &paths {
            if path == Path::new("-") {
                walk.pipe("standard input", &mut io::stdin().lock());
            } else {
                fs::metadata(path).map_err(Error::file("read", Path::new(&walk.place(path))))?;
                walk.tree(path);
            }
        }
        Ok(walk.search.report)
    }
}

struct Walk<'a> {
    excluded: &'a [WildMatch],
    sources: HashSet<&'a Path>,
    roots: Vec<PathBuf>,
    search: Search<'a>,
}

impl Walk<'_> {
    fn place(&self, path: &Path) -> String {
        self.search.place(path.as_os_str().as_bytes())
    }

    fn tree(&mut self, root: &Path) {
        let mut entries = WalkDir::new(root).sort_by_file_name().into_iter();
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    let reason = error
                        .io_error()
                        .map_or("it cannot be listed".to_owned(), io::Error::to_string);
                    self.search
                        .fail(&self.place(error.path().unwrap_or(root)), reason);
                    continue;
                }
            };
            let path = entry.path();
            let place = self.place(path);
            if let Some(reason) = self.reason_to_skip(root, path) {
                self.search.skip(&place, reason);
                if entry.file_type().is_dir() || (path == root && path.is_dir()) {
                    entries.skip_current_dir();
                }
            } else if let Err(error) = self.entry(&place, &entry) {
                self.search.fail(&place, error.to_string());
            }
        }
    }

    fn reason_to_skip(&self, root: &Path, path: &Path) -> Option<&'static str> {
        if path.ends_with(".terraform/providers") {
            return Some("it holds the providers' binaries");
        }
        if path
            .canonicalize()
            .is_ok_and(|real| self.sources.contains(&*real))
        {
            return Some("a secret was read from it");
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let below = path.strip_prefix(root).unwrap_or(path).to_string_lossy();
        let given = path.strip_prefix(".").unwrap_or(path).to_string_lossy();
        let matches = |glob: &WildMatch| {
            // `*tmp*` is not meant for all that is in /tmp, and `**/x` is meant for a top-level `x` too.
            let is_path = glob.pattern_chars().contains(&'/');
            glob.matches(&name)
                || glob.matches(&below)
                || (is_path && (glob.matches(&given) || glob.matches(&format!("./{below}"))))
        };
        self.excluded
            .iter()
            .any(matches)
            .then_some("it is excluded")
    }

    fn entry(&mut self, place: &str, entry: &walkdir::DirEntry) -> io::Result<()> {
        let path = entry.path();
        let is_root = entry.depth() == 0;
        self.search.name(place, entry.file_name().as_bytes());
        match fs::metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.search.skip(place, "it leads nowhere")
            }
            Err(error) => return Err(error),
            Ok(it) if it.is_dir() && entry.path_is_symlink() && !is_root => {
                self.linked_folder(place, path)?
            }
            Ok(it) if it.is_dir() => {}
            Ok(it) if it.is_file() => drop(self.search.file(place, &mut File::open(path)?)?),
            Ok(_) if is_root => self.pipe(place, &mut File::open(path)?),
            // To open one may block for ever.
            Ok(_) => self.search.skip(
                place,
                "it is a pipe, a socket or a device; name it to have it read",
            ),
        }
        Ok(())
    }

    fn linked_folder(&mut self, place: &str, path: &Path) -> io::Result<()> {
        let target = path.canonicalize()?;
        if self.roots.iter().any(|root| target.starts_with(root)) {
            self.search
                .skip(place, "it links to a folder that is part of the scan");
        } else if path
            .parent()
            .is_some_and(|parent| parent.ends_with(".terraform/modules"))
        {
            // `init` links to a module that has an absolute path.
            self.roots.push(target);
            self.tree(path);
        } else {
            self.search.fail(
                place,
                "it links to a folder; name it to have it searched".to_owned(),
            );
        }
        Ok(())
    }

    fn pipe(&mut self, place: &str, reader: &mut dyn Read) {
        match self.search.file(place, reader) {
            Ok(0) => self.search.fail(
                place,
                "it is empty; the command that feeds it may have failed".to_owned(),
            ),
            Ok(_) => {}
            Err(error) => self.search.fail(place, error.to_string()),
        }
    }
}
