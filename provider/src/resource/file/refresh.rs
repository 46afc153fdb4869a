//! Brings the state up to date with the file on its host.

use super::compare::{RemoteContent, compare_with_host};
use super::model::FileModel;
use super::object_plans::ObjectPlans;
use super::private_state::PrivateState;
use super::warnings;
use crate::digest::{Digest, Salt};
use crate::endpoint::Endpoints;
use crate::framework::{Attr, Diagnostics, Object, Result};

/// Returns `None` if the file is gone.
pub(super) async fn refresh(
    endpoints: &Endpoints,
    object_plans: &ObjectPlans,
    prior: Object<FileModel>,
    diagnostics: &Diagnostics,
) -> Result<Option<Object<FileModel>>> {
    let mut state = prior.state;
    // A failed apply leaves the flags of its plan behind.
    let mut private = PrivateState::decode(&prior.private)?.without_plan();
    let place = endpoints.find_stored(&state.location())?;
    private.unverified = place.is_none();
    private.shared = object_plans.another_is_kept(&state);
    let Some(place) = place else {
        return Ok(Some(Object {
            state,
            private: private.encode(),
        }));
    };

    let drifted = match compare_with_host(&place, &state, &mut private).await? {
        RemoteContent::Absent => return Ok(None),
        RemoteContent::Matches(_) => false,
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
    // A plain digest gets a salt here if the state calls for one.
    if let Some(Digest::Plain(sha512)) = private.digest {
        private.digest = Some(Digest::of(&sha512, state.salt(None).as_ref()).await);
    }

    state.ownership.refresh(&place, diagnostics).await?;
    if state.revision.is_null() {
        state.set_new_revision();
    }
    state.url = Attr::Known(place.url);
    state.drifted = Attr::Known(drifted);
    Ok(Some(Object {
        state,
        private: private.encode(),
    }))
}
