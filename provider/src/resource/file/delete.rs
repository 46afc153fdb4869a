//! Deletes a file, unless it is still wanted or is not the one that we wrote.

use tokio::time::timeout;

use super::compare::{Comparison, HOST_TIMEOUT, RemoteContent};
use super::model::FileModel;
use super::private_state::{Overwrite, PrivateState, Step, Target};
use super::run::Run;
use super::source;
use super::succession::{Predecessor, StoredFile};
use crate::framework::{Diagnostic, Diagnostics, Object, Result};
use crate::resource::location;

/// Returns the private state for the delete.
pub(super) fn plan(run: &Run, prior: &Object<FileModel>) -> Result<Vec<u8>> {
    let mut private = PrivateState::decode(&prior.private)?.without_step();
    if let Some(url) = prior.state.url.known() {
        private.shared |= run.claims.release(url);
    }
    Ok(private.encode())
}

pub(super) async fn delete(
    run: &Run,
    prior: Object<FileModel>,
    diagnostics: &Diagnostics,
) -> Result<()> {
    let state = prior.state;
    let mut private = PrivateState::decode(&prior.private)?;
    let is_wanted = state.url.known().is_some_and(|it| run.claims.is_wanted(it));
    if let Some(Step::Create(creation)) = private.step.take() {
        if !creation.has_content {
            return Err(source::no_content_error());
        }
        let outline = match &creation.target {
            Target::Unknown(outline) if outline.may_be_at(&state) => Some(outline.clone()),
            _ => None,
        };
        if (outline.is_some() || creation.target.is_at(&state)) && !is_wanted {
            location::check_saved_plan(&run.endpoints, &state.location())?;
            if let Some(outline) = outline {
                run.postponed.add(outline, state.display_name().to_owned());
            }
            hand_over(run, state, private, creation.overwrite).await;
            return Ok(());
        }
    }
    if is_wanted {
        return Ok(());
    }
    remove(run, state, private, diagnostics).await
}

/// After a create, deletes the old files that have turned out to have no successor.
pub(super) async fn catch_up(run: &Run, created: &FileModel, diagnostics: &Diagnostics) {
    for url in run.postponed.count(created) {
        let Some(old) = run.succession.take_over(&url) else {
            continue;
        };
        if let Some(digest) = old.digest {
            run.succession.finish(&url, digest);
        }
        if run.claims.is_wanted(&url) {
            continue;
        }
        let removal = remove(run, old.state, old.private, diagnostics);
        let cause = match timeout(HOST_TIMEOUT, removal).await {
            Ok(Ok(())) => continue,
            Ok(Err(error)) => error.summary,
            Err(_) => "its host does not answer".to_owned(),
        };
        diagnostics.add(Diagnostic::warning(
            format!("{url} was left in place: {cause}"),
            "Its replacement is elsewhere. If that host still exists, remove the file by hand.",
        ));
    }
}

async fn remove(
    run: &Run,
    state: FileModel,
    mut private: PrivateState,
    diagnostics: &Diagnostics,
) -> Result<()> {
    if private.shared || state.is_kept_on_destroy() {
        return Ok(());
    }
    let Some(place) =
        location::place_to_delete(&run.endpoints, &state.location(), &state.url, diagnostics)?
    else {
        return Ok(());
    };
    let guard = run.written_urls.lock(&place.url).await;
    if guard.was_written() {
        return Ok(());
    }

    // We compare again, because the refresh of a saved plan may be long ago.
    let comparison = Comparison {
        place: &place,
        notes: &run.notes,
        state: &state,
        private: &mut private,
    };
    let found = comparison.exact().await?;
    if let Some(sha512) = found.sha512() {
        let aliases = &run.written_urls.aliases;
        if aliases.is_written(&place, &hex::encode(sha512)).await {
            return Ok(());
        }
    }
    let is_ours = match found {
        RemoteContent::Absent => return Ok(()),
        RemoteContent::Matches(_) | RemoteContent::Unreadable => true,
        // Terraform does not send the private state of a tainted object. Without a digest, we
        // have to rely on what the refresh found.
        RemoteContent::Differs(_) => private.digest.is_none() && !state.is_drifted(),
        RemoteContent::Unconfirmed(_) => false,
    };
    if !is_ours {
        diagnostics.add(Diagnostic::warning(
            format!("{} was left in place", place.url),
            "It holds other content than this resource is known to have written. If nothing else \
             manages it, remove it by hand.",
        ));
        return Ok(());
    }
    let deleted = place.remote.delete(&place.path).await;
    deleted.map_err(place.cannot("delete"))
}

/// Leaves the file for its replacement to overwrite, so that it is never absent.
async fn hand_over(run: &Run, state: FileModel, mut private: PrivateState, overwrite: Overwrite) {
    let digest = match overwrite {
        Overwrite::Any => None,
        Overwrite::Own(digest) => Some(digest),
        Overwrite::OfTree(_) => return,
        Overwrite::Never if state.is_drifted() || private.foreign => return,
        // The plan had no refresh, or no answer from the host.
        Overwrite::Never => {
            let stored = StoredFile::new(&state, &private);
            run.succession.digest_of(&stored).await
        }
    };
    private.digest = private.digest.or_else(|| digest.clone());
    let url = state.url.known().cloned().unwrap_or_default();
    let predecessor = Predecessor {
        state,
        private,
        digest,
    };
    run.succession.hand_over(&url, predecessor);
}
