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
    let first_step = if state.may_overwrite() {
        ""
    } else {
        "set overwrite = true, and "
    };
    Diagnostic::warning(
        format!("{} was changed outside Terraform", state.display_name()),
        format!(
            "{reason}, so it is left as it is. To write it again, {first_step}apply with -replace \
             and this resource's address."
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
