//! The root and the state folder of a server that is starting.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use davkeep_disk::durable;
use rustix::fs::Access;
use tempfile::TempDir;

use crate::enrolments::StoredEnrolments;
use crate::error::{Error, Result};
use crate::state::State;

const ROOTS: &str = "roots";
const SERVED: &str = "served";
const PREFIX: &str = "davkeep-";
/// Marks a folder as ours to remove. It is locked for as long as its server lives.
const MARKER: &str = "throwaway.lock";

pub(super) struct Folders {
    /// Without symbolic links.
    pub(super) root: PathBuf,
    /// What the store opens. It is `root`, unless the given name is itself a symbolic link.
    pub(super) served: PathBuf,
    pub(super) state: State,
    /// Holds whichever of the two was not given. Dropping it removes them.
    _temporary: Option<Temporary>,
}

impl Folders {
    /// Creates the folders if need be, and checks that the server can use them.
    pub(super) fn prepare(root: Option<&Path>, state: Option<&Path>) -> Result<Self> {
        if let (Some(root), Some(state)) = (root, state) {
            return Self::open(root, state, None);
        }
        let temporary =
            Temporary::create().map_err(Error::file("write in", &std::env::temp_dir()))?;
        let default_root = temporary.path().join("files");
        let default_state = temporary.path().join("state");
        Self::open(
            root.unwrap_or(&default_root),
            state.unwrap_or(&default_state),
            Some(temporary),
        )
    }

    /// Creates the folder of `--keep-uploads`.
    pub(super) fn for_uploads(&self, folder: &Path) -> Result<PathBuf> {
        let unusable = || unusable(folder, "folder for uploads", "--keep-uploads");
        let folder = create_writable(folder).map_err(unusable())?;
        if folder.starts_with(&self.root) || self.root.starts_with(&folder) {
            return Err(unusable()(io::Error::other("it overlaps the root")));
        }
        Ok(folder)
    }

    fn open(root: &Path, state: &Path, temporary: Option<Temporary>) -> Result<Self> {
        let name = std::path::absolute(root).map_err(Error::file("find", root))?;
        check_not_lost(&name, state)?;
        let root = create(root).map_err(unusable(root, "root", "--root"))?;
        let state = create_writable(state).map_err(unusable(state, "state folder", "--state"))?;
        if state.starts_with(&root) {
            return Err(Error::Invalid(format!(
                "the state folder {} is inside the root {}, where clients could read its keys; \
                 choose another --state",
                state.display(),
                root.display()
            )));
        }
        // This is no error, because a root of boot images may well be read-only.
        if rustix::fs::access(&root, Access::WRITE_OK).is_err() {
            tracing::warn!(
                "this user cannot write to the root {}, so every upload there will be refused",
                root.display()
            );
        }
        let state = State::create(&state)?;
        if temporary.is_none() {
            remember_root(name.clone(), &state);
        }
        let name: PathBuf = name.components().collect();
        Ok(Self {
            served: if name.is_symlink() {
                name
            } else {
                root.clone()
            },
            root,
            state,
            _temporary: temporary,
        })
    }
}

/// A root that hosts have pulled from may only be missing because its disk is not mounted.
fn check_not_lost(root: &Path, state: &Path) -> Result<()> {
    let (false, Some(state)) = (root.exists(), State::existing(state)?) else {
        return Ok(());
    };
    let served: Vec<PathBuf> = state.load(&format!("{ROOTS}/{SERVED}.json"))?;
    let is_other_root = !served.is_empty() && !served.iter().any(|known| known == root);
    if is_other_root || StoredEnrolments::read(&state)?.certificates()?.is_empty() {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "the root {} is missing, and enrolled hosts may have pulled from it; mount or restore it, \
         or make that folder yourself to start with no files",
        root.display()
    )))
}

/// A full disk must not stop the start.
fn remember_root(root: PathBuf, state: &State) {
    if let Ok(mut served) = state.load::<Vec<PathBuf>>(&format!("{ROOTS}/{SERVED}.json"))
        && root.to_str().is_some()
        && !served.contains(&root)
    {
        served.push(root);
        let _ = state.save_in(ROOTS, SERVED, &served);
    }
}

/// Creates `folder` if need be, and returns its canonical path.
fn create(folder: &Path) -> io::Result<PathBuf> {
    if folder.exists() && !folder.is_dir() {
        return Err(io::Error::other("it is not a folder"));
    }
    durable::create_folder(folder).map_err(|error| error.cause)?;
    folder.canonicalize()
}

fn create_writable(folder: &Path) -> io::Result<PathBuf> {
    let folder = create(folder)?;
    rustix::fs::access(&folder, Access::WRITE_OK)?;
    Ok(folder)
}

/// Returns a function for `map_err`.
fn unusable(folder: &Path, role: &str, flag: &str) -> impl FnOnce(io::Error) -> Error {
    move |cause| {
        Error::Invalid(format!(
            "cannot use {} as the {role}: {cause}; choose another {flag}",
            folder.display()
        ))
    }
}

pub(super) struct Temporary {
    folder: TempDir,
    _lock: File,
}

impl Temporary {
    pub(super) fn create() -> io::Result<Self> {
        remove_leftovers();
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()?;
        // It gets its name only once it is locked, or another start could take it for a leftover.
        let marker = tempfile::NamedTempFile::new_in(&folder)?;
        marker.as_file().lock()?;
        let _lock = marker.persist(folder.path().join(MARKER))?;
        Ok(Self { folder, _lock })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn remove_leftovers() {
    let user = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(std::env::temp_dir())
        .into_iter()
        .flatten()
        .flatten()
    {
        let is_ours = entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(PREFIX.as_bytes())
            && entry
                .metadata()
                .is_ok_and(|folder| folder.is_dir() && folder.uid() == user);
        let folder = entry.path();
        if is_ours
            && let Ok(marker) = File::open(folder.join(MARKER))
            && marker.try_lock().is_ok()
            && let Err(error) = fs::remove_dir_all(&folder)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!("cannot remove {folder:?}, which an earlier run left: {error}");
        }
    }
}
