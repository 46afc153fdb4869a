//! Decides which files to search.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;
use wildmatch::WildMatch;

use super::decoder::Decoder;
use super::forms::Forms;
use super::report::{Leak, Report};
use super::search::{Searcher, printable};
use super::secret::Secret;
use crate::error::{Error, Result};

/// A search for any number of secrets, which also tells what it did not search.
///
/// ```
/// use davkeep_testkit::{Scan, Secret};
///
/// let folder = tempfile::tempdir()?;
/// std::fs::write(folder.path().join("token.txt"), "open-sesame")?;
/// let scan = Scan::new([Secret::from("open-sesame")]).exclude("*.txt");
/// let report = scan.search([folder.path()])?;
/// assert_eq!((report.leaks.len(), report.skipped.len()), (0, 1));
/// # Ok::<(), davkeep_testkit::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Scan {
    secrets: Vec<Secret>,
    excluded: Vec<WildMatch>,
    finds_sensitive: bool,
}

impl Scan {
    pub fn new(secrets: impl IntoIterator<Item = Secret>) -> Self {
        Self {
            secrets: secrets.into_iter().collect(),
            excluded: Vec::new(),
            finds_sensitive: false,
        }
    }

    /// Leaves out each file or folder whose name or path matches. The path counts both as it was
    /// given and relative to the searched folder.
    ///
    /// `?` is any one character. `*` is any number of them, `/` included.
    pub fn exclude(mut self, glob: &str) -> Self {
        let glob = glob.trim_start_matches("./").trim_end_matches('/');
        self.excluded.push(WildMatch::new(glob));
        self
    }

    /// Also reports each value that is marked as sensitive, in each state and plan that it meets.
    /// That needs no secret.
    pub fn sensitive_values(self) -> Self {
        Self {
            finds_sensitive: true,
            ..self
        }
    }

    pub(crate) fn search_bytes(&self, place: &str, mut bytes: &[u8]) -> Result<Report> {
        let forms = Forms::of(&self.secrets)?;
        let mut searcher = Searcher::new(&forms, self.finds_sensitive);
        searcher.search_file(place, &mut bytes)?;
        Ok(searcher.report)
    }

    /// `text` without any of the secrets, and with no control character but line breaks.
    pub(crate) fn redact(&self, text: &str) -> Result<String> {
        let forms = Forms::of(&self.secrets)?;
        Ok(printable(
            &Decoder::new(&forms).redact(text.as_bytes()),
            &['\n'],
        ))
    }

    /// Searches files, pipes, and folders with all below them. `-` is standard input.
    ///
    /// It leaves out `.terraform/providers` and the files that the secrets came from. It does not
    /// follow a link to a folder, unless that link is one of `paths` or a module of
    /// `terraform init`.
    pub fn search(&self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Report> {
        if self.secrets.is_empty() && !self.finds_sensitive {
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
            searcher: Searcher::new(&forms, self.finds_sensitive),
        };
        for path in &paths {
            if path == Path::new("-") {
                walk.search_pipe("standard input", &mut io::stdin().lock());
            } else {
                // The path may hold a secret, so the error names its redacted form.
                let place = walk.place(path);
                fs::metadata(path).map_err(Error::file("read", Path::new(&place)))?;
                walk.search_tree(path);
            }
        }
        Ok(walk.searcher.report)
    }
}

impl Secret {
    /// Searches a file, or a folder and all below it, as a [`Scan`] does.
    ///
    /// It fails if it finds no leak and there is something that it cannot search.
    pub fn search(&self, path: impl AsRef<Path>) -> Result<Vec<Leak>> {
        Scan::new([self.clone()]).search([path])?.into_leaks()
    }
}

/// One pass over the paths of a scan.
struct Walk<'a> {
    excluded: &'a [WildMatch],
    /// The files that the secrets were read from.
    sources: HashSet<&'a Path>,
    /// The canonical paths of all that this scan covers.
    roots: Vec<PathBuf>,
    searcher: Searcher<'a>,
}

impl Walk<'_> {
    fn place(&self, path: &Path) -> String {
        self.searcher.redact(path.as_os_str().as_encoded_bytes())
    }

    fn search_tree(&mut self, root: &Path) {
        let mut entries = WalkDir::new(root).sort_by_file_name().into_iter();
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    let reason = match error.io_error() {
                        Some(cause) => cause.to_string(),
                        None => "it cannot be listed".to_owned(),
                    };
                    let place = self.place(error.path().unwrap_or(root));
                    self.searcher.add_unsearched(&place, reason);
                    continue;
                }
            };
            let path = entry.path();
            let place = self.place(path);
            if let Some(reason) = self.reason_to_skip(root, path) {
                self.searcher.add_skipped(&place, reason);
                if entry.file_type().is_dir() || (path == root && path.is_dir()) {
                    entries.skip_current_dir();
                }
            } else if let Err(error) = self.search_entry(&place, &entry) {
                self.searcher.add_unsearched(&place, error.to_string());
            }
        }
    }

    fn reason_to_skip(&self, root: &Path, path: &Path) -> Option<&'static str> {
        if path.ends_with(".terraform/providers") {
            return Some("it holds the providers' binaries");
        }
        if let Ok(real_path) = path.canonicalize()
            && self.sources.contains(real_path.as_path())
        {
            return Some("a secret was read from it");
        }
        if self.is_excluded(root, path) {
            return Some("it is excluded");
        }
        None
    }

    fn is_excluded(&self, root: &Path, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let relative = path.strip_prefix(root).unwrap_or(path).to_string_lossy();
        let given = path.strip_prefix(".").unwrap_or(path).to_string_lossy();
        self.excluded.iter().any(|glob| {
            if glob.matches(&name) || glob.matches(&relative) {
                return true;
            }
            // Only a glob with a slash is matched against the whole path, or `*tmp*` would exclude
            // all that is in /tmp. The `./` lets `**/x` match a top-level `x` too.
            let has_slash = glob.pattern_chars().contains(&'/');
            has_slash && (glob.matches(&given) || glob.matches(&format!("./{relative}")))
        })
    }

    fn search_entry(&mut self, place: &str, entry: &walkdir::DirEntry) -> io::Result<()> {
        let path = entry.path();
        let is_root = entry.depth() == 0;
        self.searcher
            .search_name(place, entry.file_name().as_encoded_bytes());
        let metadata = match fs::metadata(path) {
            Ok(metadata) => metadata,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.searcher.add_skipped(place, "it leads nowhere");
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        if metadata.is_dir() {
            if entry.path_is_symlink() && !is_root {
                self.search_linked_folder(place, path)?;
            }
        } else if metadata.is_file() {
            self.searcher.search_file(place, &mut File::open(path)?)?;
        } else if is_root {
            self.search_pipe(place, &mut File::open(path)?);
        } else {
            // Opening one of these may block for ever.
            let reason = "it is a pipe, a socket or a device; name it to have it read";
            self.searcher.add_skipped(place, reason);
        }
        Ok(())
    }

    fn search_linked_folder(&mut self, place: &str, path: &Path) -> io::Result<()> {
        let target = path.canonicalize()?;
        let is_module = path
            .parent()
            .is_some_and(|parent| parent.ends_with(".terraform/modules"));
        if self.roots.iter().any(|root| target.starts_with(root)) {
            self.searcher
                .add_skipped(place, "it links to a folder that is part of the scan");
        } else if is_module {
            // `init` links to a module that has an absolute path.
            self.roots.push(target);
            self.search_tree(path);
        } else {
            self.searcher.add_unsearched(
                place,
                "it links to a folder; name it to have it searched".to_owned(),
            );
        }
        Ok(())
    }

    fn search_pipe(&mut self, place: &str, reader: &mut dyn Read) {
        match self.searcher.search_file(place, reader) {
            Ok(0) => self.searcher.add_unsearched(
                place,
                "it is empty; the command that feeds it may have failed".to_owned(),
            ),
            Ok(_) => {}
            Err(error) => self.searcher.add_unsearched(place, error.to_string()),
        }
    }
}
