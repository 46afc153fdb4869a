//! Keeps a new secret from overwriting the last copies of an old one, which only hosts still have.

use super::model::FileModel;
use super::run::Run;
use crate::framework::{Diagnostic, Diagnostics, Result};
use crate::resource::notes::Note;

/// For a refresh that has not found a stored file.
pub(super) fn note_absence(run: &Run, state: &FileModel) {
    if let (true, Some(url)) = (state.is_pinned(), state.url.known()) {
        run.vanished.lock().insert(url.clone());
        // After `-refresh-only`, the state no longer tells that there was a file.
        run.notes.leave(url, Note::Vanished);
    }
}

/// For a refresh that has found it.
pub(super) fn note_presence(run: &Run, url: &str) {
    run.notes.take(url, |note| matches!(note, Note::Vanished));
}

/// For the plan of a new file. Only davkeep knows of hosts, so no answer is no error.
pub(super) async fn check(run: &Run, state: &FileModel, diagnostics: &Diagnostics) -> Result<()> {
    let (true, false, Ok(Some(place))) = (
        state.is_pinned(),
        state.may_overwrite(),
        run.endpoints.find(&state.location()),
    ) else {
        return Ok(());
    };
    let url = &place.url;
    let is_noted = run
        .notes
        .read(url)
        .iter()
        .any(|note| matches!(note, Note::Vanished));
    let has_vanished = is_noted || run.vanished.lock().contains(url);
    let ask = async |_: &_| {
        place
            .api()?
            .copies(&place.server_path(), has_vanished)
            .await
    };
    // The server may take its time over a file that has vanished.
    let copies = if has_vanished {
        ask(&place).await.ok()
    } else {
        run.ask_host(state, ask).await
    };
    let Some(copies) = copies else {
        return Ok(());
    };
    let is_certain = !copies.hosts.is_empty();
    let mut hosts = copies.hosts;
    hosts.extend(
        copies
            .silent
            .iter()
            .map(|name| format!("{name} (which has not reported since)")),
    );
    if copies.others > 0 {
        hosts.push(format!(
            "{} host(s) that this client may not see",
            copies.others
        ));
    }
    if hosts.is_empty() {
        if has_vanished {
            diagnostics.add(Diagnostic::warning(
                format!("{url} is gone from the server"),
                "The apply writes what the configuration has now, which may be a new secret. To keep \
                 the old one, put the file back first.",
            ));
        }
        run.notes.remove(url, &Note::Vanished);
        return Ok(());
    }
    Err(Diagnostic::error(
        format!(
            "{url} is gone from the server, but {} on {}",
            if is_certain {
                "is still"
            } else {
                "may still be"
            },
            hosts.join(", ")
        ),
        "That may be its last copy, as after a restore, and a new secret would overwrite it. Put it \
         back on the server, from a host or a backup. To lose it, set overwrite = true.",
    ))
}
