//! Small files for davkeep: written so that they survive a crash, and read as editors save them.
//!
//! It serves davkeep's other packages, which name its exact version. It promises nothing to anyone
//! else.

pub mod durable;
pub mod lock;
pub mod text;
pub mod versioned;

use std::io;
use std::path::{Path, PathBuf};

/// A result whose error is this crate's.
pub type Result<T> = std::result::Result<T, Error>;

/// An I/O error, with the action and the file that it belongs to.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub struct Error {
    pub action: &'static str,
    pub path: PathBuf,
    pub cause: io::Error,
}

impl Error {
    /// For `map_err`: adds the action and the file to an I/O error.
    pub fn of(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self {
            action,
            path: path.to_owned(),
            cause,
        }
    }
}
