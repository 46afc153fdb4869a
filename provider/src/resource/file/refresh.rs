//! Brings the state up to date with the file on its host.

use super::compare::{Comparison, RefreshResult, RemoteContent};
use super::model::FileModel;
use super::private_state::PrivateState;
use super::run::Run;
use super::{last_copy, warnings};
use crate::digest::{Digest, Salt};
use crate::endpoint::ConnectedPlace;
use crate::framework::{Attr, Diagnostics, Object, Result};
use crate::resource::location;

/// Returns `None` if the file is gone.
pub(super) async fn refresh(
    run: &Run,
    prior: Object<FileModel>,
    diagnostics: &Diagnostics,
) -> Result<Option<Object<FileModel>>> {
    let mut state = prior.state;
    // A failed apply leaves the step of its plan behind.
    let mut private = PrivateState::decode(&prior.private)?.without_step();
    let place = run.endpoints.find_stored(&state.location())?;
    private.unverified = place.is_none();
    if let Some(place) = place
        && !look(run, place, &mut state, &mut private, diagnostics).await?
    {
        last_copy::note_absence(run, &state);
        return Ok(None);
    }
    if let Some(Digest::Plain(sha512)) = private.digest {
        private.digest = Some(state.digest(&sha512, private.key).await);
    }

    private.shared = state.url.known().is_some_and(|it| run.claims.refreshed(it));
    if !state.is_kept_on_destroy() {
        run.succession.add_stored(&state, &private).await;
    }
    Ok(Some(Object {
        state,
        private: private.encode(),
    }))
}

/// Does the refresh that an import had to put off, now that `planned` says how to reach the host.
pub(super) async fn finish_import(
    run: &Run,
    prior: &FileModel,
    planned: &FileModel,
    private: &mut PrivateState,
    diagnostics: &Diagnostics,
) -> Result<()> {
    let resumed =
        location::resume_import(&run.endpoints, &prior.location(), &planned.location()).await?;
    if let Some(place) = resumed {
        look(run, place, &mut prior.clone(), private, diagnostics).await?;
    }
    Ok(())
}

/// Returns whether the file is there.
async fn look(
    run: &Run,
    place: ConnectedPlace,
    state: &mut FileModel,
    private: &mut PrivateState,
    diagnostics: &Diagnostics,
) -> Result<bool> {
    let comparison = Comparison {
        place: &place,
        notes: &run.notes,
        state,
        private,
    };
    let content = comparison.for_refresh().await?;
    let drifted = match content {
        RemoteContent::Absent => return Ok(false),
        // The server may have a key now, or another one.
        RemoteContent::Matches(Some(sha512))
            if state.is_tracked_inline() && (private.key.is_some() || private.lacks_key()) =>
        {
            private.digest = Some(state.digest(&sha512, private.key).await);
            false
        }
        RemoteContent::Matches(_) | RemoteContent::Unconfirmed(_) => false,
        RemoteContent::Unreadable => {
            let summary = format!("{} cannot be read back with its mode", place.url);
            diagnostics.add(warnings::unreadable(summary));
            state.is_drifted()
        }
        // Nothing has been written yet, so whatever is there is the starting point.
        RemoteContent::Differs(sha512) if private.imported || private.digest.is_none() => {
            let salt = state.configured_salt().unwrap_or_else(Salt::random);
            private.digest = Some(Digest::of(&sha512, Some(&salt)).await);
            false
        }
        RemoteContent::Differs(_) => true,
    };
    last_copy::note_presence(run, &place.url);
    let key = private.key;
    let refreshed = RefreshResult { content, key };
    run.refresh_results
        .lock()
        .insert(place.url.clone(), refreshed);

    state.ownership.refresh(&place, diagnostics).await?;
    if state.revision.is_null() {
        state.set_new_revision();
    }
    state.url = Attr::Known(place.url);
    state.drifted = Attr::Known(drifted);
    Ok(true)
}
