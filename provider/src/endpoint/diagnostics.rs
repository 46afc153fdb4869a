//! The errors that several modules here report.

use std::fmt::Display;

use crate::framework::{Diagnostic, Name};
use crate::remote;

impl remote::Error {
    /// Adds what could not be done, and where.
    pub(crate) fn about(self, action: &str, url: &impl Display) -> Diagnostic {
        let summary = format!("cannot {action} {url}: {}", self.cause);
        Diagnostic::error(summary, self.advice)
    }
}

pub(super) fn both_set(one: Name, other: Name) -> Diagnostic {
    Diagnostic::error(
        format!("{one} and {other} are both set"),
        "Keep only one of them.",
    )
}

/// Adds the advice for an error that a block from state has caused.
pub(super) fn about_stored_block(error: Diagnostic) -> Diagnostic {
    let detail = format!(
        "{}\n\nThis used the resource's webdav or sftp block as it is stored in state, \
         not as it is in the configuration. \
         If you have changed that block, apply once with -refresh=false. \
         If the old host is gone, forget the resource with `terraform state rm`.",
        error.detail
    );
    Diagnostic {
        detail: detail.trim_start().to_owned(),
        ..error
    }
}
