//! The root and the state folder of a server that is starting.

use std::io;
use std::path::{Path, PathBuf};

use davkeep_disk::durable;
use rustix::fs::Access;
use tempfile::TempDir;

use crate::state::State;
use crate::{Builder, Error, Result};

pub(crate) struct Folders {
    pub(crate) root: PathBuf,
    pub(crate) state: State,
    /// Holds those that were not given.
    pub(crate) scratch: Option<TempDir>,
}

impl Folders {
    pub(crate) fn prepare(settings: &Builder) -> Result<Self> {
        let (root, state, scratch) = match (settings.root.clone(), settings.state.clone()) {
            (Some(root), Some(state)) => (root, state, None),
            (root, state) => {
                let scratch = TempDir::with_prefix("davkeep-")
                    .map_err(Error::file("write in", &std::env::temp_dir()))?;
                let inside = |name: &str| scratch.path().join(name);
                (
                    root.unwrap_or_else(|| inside("files")),
                    state.unwrap_or_else(|| inside("state")),
                    Some(scratch),
                )
            }
        };
        let root = create(&root).map_err(unusable(&root, "root", "--root"))?;
        let writable =
            |state: PathBuf| Ok(rustix::fs::access(&state, Access::WRITE_OK).map(|()| state)?);
        let state = create(&state).and_then(writable).map_err(unusable(
            &state,
            "state folder",
            "--state",
        ))?;
        if state.starts_with(&root) {
            return Err(Error::Invalid(format!(
                "the state folder {} is inside the root {}, where clients could read its keys; choose another --state",
                state.display(),
                root.display()
            )));
        }
        // No error, since a root of boot images may well be read-only.
        if rustix::fs::access(&root, Access::WRITE_OK).is_err() {
            tracing::warn!(
                "this user cannot write to the root {}, so every upload there will be refused",
                root.display()
            );
        }
        Ok(Self {
            root,
            state: State::create(&state)?,
            scratch,
        })
    }
}

/// Returns its real path.
fn create(folder: &Path) -> io::Result<PathBuf> {
    if folder.exists() && !folder.is_dir() {
        return Err(io::Error::other("it is not a folder"));
    }
    match durable::create_folder(folder) {
        Err(error) => Err(error.cause),
        Ok(()) => folder.canonicalize(),
    }
}

fn unusable(folder: &Path, role: &str, flag: &str) -> impl FnOnce(io::Error) -> Error {
    move |cause| {
        Error::Invalid(format!(
            "cannot use {} as the {role}: {cause}; choose another {flag}",
            folder.display()
        ))
    }
}
