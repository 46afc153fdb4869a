//! The warnings that more than one step gives.

use super::model::FileModel;
use crate::framework::Diagnostic;

/// For a file that has drifted, and is not written again.
pub(super) fn drift(state: &FileModel, is_foreign: bool) -> Diagnostic {
    let reason = if state.is_pinned() {
        "It is pinned by keepers or content_version"
    } else {
        "Its content is ignored or not set"
    };
    let keep = if state.is_pinned() {
        " To keep the host's content, as after a restore, set on_drift = \"adopt\". That loses \
         what Terraform wrote last. A tracked file that reads this one follows the host either way."
    } else {
        ""
    };
    let first_step = if state.refuses_drifted_file(is_foreign) {
        "set overwrite = true, and "
    } else {
        ""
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

/// For a pinned file that has drifted, and is written again.
pub(super) fn edit_is_lost(state: &FileModel) -> Diagnostic {
    let name = state.display_name();
    Diagnostic::warning(
        format!("{name} was changed outside Terraform, and that content will be lost"),
        "This plan writes the file again, and a generated secret is then a new one. To keep the \
         host's content, as after a restore, leave content_version and keepers as they were last \
         applied, and set on_drift = \"adopt\".",
    )
}

/// For a pinned file that is offered what the ephemeral `remotefs_file` has read.
pub(super) fn stale_copy(state: &FileModel) -> Diagnostic {
    Diagnostic::warning(
        format!(
            "{} is pinned, and does not follow the file that it reads",
            state.display_name()
        ),
        "It keeps older content than the configuration gives it, and so perhaps an old secret. \
         Remove its content_version and keepers.",
    )
}

pub(super) fn apply_will_fail(error: Diagnostic) -> Diagnostic {
    let detail = format!(
        "The apply will fail, unless it replaces or destroys this resource. {}",
        error.detail
    );
    Diagnostic::warning(error.summary, detail)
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
