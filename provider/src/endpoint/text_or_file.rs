//! Text that the user gives either in an attribute or in a file.

use std::path::Path;

pub(crate) use davkeep_client::environment::local_path;

use super::diagnostics::both_set;
use crate::framework::{Attr, Diagnostic, Name, Result};

/// A longer path that does not exist is taken for misplaced text.
const MAX_LIKELY_PATH_LENGTH: usize = 150;

/// A pair of attributes, such as `certificate` and `certificate_path`.
pub(super) struct TextOrFile<'a> {
    pub(super) text: &'a Attr<String>,
    pub(super) text_name: Name,
    pub(super) path: &'a Attr<String>,
    pub(super) path_name: Name,
}

/// What such a pair gives.
pub(super) struct Input {
    pub(super) bytes: Vec<u8>,
    /// What to call it in an error.
    pub(super) name: String,
    pub(super) is_from_file: bool,
}

impl TextOrFile<'_> {
    pub(super) fn validate(&self) -> Result<()> {
        if self.text.is_known() && self.path.is_known() {
            return Err(both_set(self.text_name, self.path_name));
        }
        Ok(())
    }

    /// `None` if neither attribute is set.
    pub(super) fn read(&self) -> Result<Option<Input>> {
        self.validate()?;
        if let Some(text) = self.text.as_deref() {
            return Ok(Some(Input {
                bytes: text.into(),
                name: self.text_name.to_string(),
                is_from_file: false,
            }));
        }
        let Some(path) = self.path.as_deref() else {
            return Ok(None);
        };
        // The error below quotes the path, so a key that was put there must be caught first.
        if looks_like_text(path) {
            let name = self.path_name;
            return Err(Diagnostic::error(
                format!("{name} seems to hold the text itself, not a path"),
                format!("Use {}.", self.text_name),
            ));
        }
        let path = local_path(path);
        let name = format!("{} ({})", self.path_name, path.display());
        Input::from_file(&path, name).map(Some)
    }
}

impl Input {
    pub(super) fn from_file(path: &Path, name: String) -> Result<Self> {
        match std::fs::read(path) {
            Ok(bytes) => Ok(Self {
                bytes,
                name,
                is_from_file: true,
            }),
            Err(cause) => Err(Diagnostic::error(
                format!("cannot read {name}: {cause}"),
                "Check the path and the file's mode.",
            )),
        }
    }
}

/// Decodes text, and removes any byte-order mark, carriage returns and indentation.
pub(super) fn normalize(text: &[u8]) -> String {
    davkeep_disk::text::decode_lossy(text)
        .lines()
        .flat_map(|line| [line.trim(), "\n"])
        .collect()
}

fn looks_like_text(path: &str) -> bool {
    path.contains("-----BEGIN")
        || path.contains('\n')
        || (path.len() > MAX_LIKELY_PATH_LENGTH && !local_path(path).exists())
}
