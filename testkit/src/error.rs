//! Why a scenario or a scan could not go on.

use std::path::{Path, PathBuf};
use std::{fmt, io};

#[cfg(unix)]
use crate::outcome::Outcome;

/// What a scenario returns.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Why a scenario could not go on. `Debug` prints the message, since that is what a failed test
/// shows.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A command failed, or succeeded where it had to fail, or left changes to make.
    #[cfg(unix)]
    #[error("{problem}\n{outcome}")]
    Command {
        problem: String,
        outcome: Box<Outcome>,
    },
    /// A program, a folder or a setting that the bed needs is not there.
    #[error("{0}")]
    Missing(String),
    /// A leak scan found nothing, but could not search these.
    #[error("the scan is incomplete:{}", indented_lines(.0))]
    Unsearched(Vec<Skipped>),
    #[error("cannot {action} {}: {cause}", path.display())]
    File {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the CLI printed JSON that cannot be read: {0}")]
    Json(#[from] serde_json::Error),
    #[cfg(unix)]
    #[error(transparent)]
    Server(#[from] davkeep::Error),
}

impl Error {
    #[cfg(unix)]
    pub(crate) fn command(problem: impl Into<String>, outcome: Outcome) -> Self {
        Self::Command {
            problem: problem.into(),
            outcome: Box::new(outcome),
        }
    }

    /// For `map_err`: adds the action and the file to an I/O error.
    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File {
            action,
            path: path.to_owned(),
            cause,
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// Each item on an indented line of its own, to follow the first line of a message.
pub(crate) fn indented_lines(items: &[impl fmt::Display]) -> String {
    items.iter().map(|item| format!("\n  {item}")).collect()
}

/// A place that was not searched, and why.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Skipped {
    pub place: String,
    pub reason: String,
}

impl Skipped {
    pub fn new(place: &Path, reason: String) -> Self {
        Self {
            place: place.display().to_string().replace(char::is_control, "?"),
            reason,
        }
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.place, self.reason)
    }
}
