//! The warnings that more than one step gives.

use super::model::FileModel;
use crate::framework::Diagnostic;

/// For a file that has drifted, and is not written again.
pub(super) fn drift(state: &FileModel) -> Diagnostic {
    let reason = if state.is_pinned() {
        "It is pinned by keepers or content_version"
    } else {
        "Its content is ignored or not set"
    };
    let keep = if state.is_pinned() {
        " To keep the host's content, as after a restore, set on_drift = \"adopt\". That loses \
         what Terraform wrote last, and copies of the file follow."
    } else {
        ""
    };
    let first_step = if state.may_overwrite() {
        ""
    } else {
        "set overwrite = true, and "
    };
    Diagnostic::warning(
        format!("{} was changed outside Terraform", state.display_name()),
        format!(
            "{reason}, so it is left as it is.{keep} To write it again, {first_step}apply with \
             -replace and this resource's address. That loses the host's content, and a generated \
             secret is then a new one."
        ),
    )
}

/// For a file whose mode keeps the provider from reading it.
pub(super) fn unreadable(summary: impl Into<String>) -> Diagnostic {
    Diagnostic::warning(
        summary,
        "Where the provider may not read a file, it cannot notice a change of its content.",
    )
}

pub(super) fn unopened_import(url: &str) -> Diagnostic {
    Diagnostic::warning(
        format!("{url} is sealed, and the provider cannot open it"),
        "It was imported as it is. It may be sealed to other keys than recipients lists.",
    )
}
