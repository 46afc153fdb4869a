//! Deletes a file, unless it is still wanted or is not the one that we wrote.

use super::compare::{RemoteContent, compare_with_host};
use super::model::FileModel;
use super::object_plans::{ObjectPlan, ObjectPlans};
use super::private_state::PrivateState;
use super::source;
use crate::endpoint::Endpoints;
use crate::framework::{Diagnostic, Diagnostics, Object, Result};
use crate::resource::location;
use crate::resource::written_urls::WrittenUrls;

/// Returns the private state for the delete.
pub(super) async fn plan(object_plans: &ObjectPlans, prior: Object<FileModel>) -> Result<Vec<u8>> {
    object_plans.set(&prior.state, ObjectPlan::Delete);
    let mut private = PrivateState::decode(&prior.private)?.without_plan();
    object_plans.wait_for_others(&prior.state).await;
    private.shared |= object_plans.another_is_kept(&prior.state);
    Ok(private.encode())
}

pub(super) async fn delete(
    endpoints: &Endpoints,
    written_urls: &WrittenUrls,
    object_plans: &ObjectPlans,
    prior: Object<FileModel>,
    diagnostics: &Diagnostics,
) -> Result<()> {
    let state = prior.state;
    object_plans.set(&state, ObjectPlan::Delete);
    if state.keep_on_destroy.get() == Some(true) {
        return Ok(());
    }
    let mut private = PrivateState::decode(&prior.private)?;
    if private.plan.lacks_content {
        return Err(source::no_content_error());
    }
    if private.plan.keep_old_file {
        let name = state.display_name();
        diagnostics.add(Diagnostic::warning(
            format!("{name} was kept, because its replacement may fail"),
            "The create overwrites it. If that fails, the old file stays, and is not in state.",
        ));
        return Ok(());
    }
    if private.shared || object_plans.another_is_kept(&state) {
        return Ok(());
    }
    let Some(place) =
        location::place_to_delete(endpoints, &state.location(), &state.url, diagnostics)?
    else {
        return Ok(());
    };
    let guard = written_urls.lock(&place.url).await;
    if guard.was_written() {
        return Ok(());
    }

    // We compare again, because the refresh of a saved plan may be long ago.
    let is_ours = match compare_with_host(&place, &state, &mut private).await? {
        RemoteContent::Absent => return Ok(()),
        RemoteContent::Matches(_) | RemoteContent::Unreadable => true,
        // Terraform does not send the private state of a tainted object. Without a digest, we
        // have to rely on what the refresh found.
        RemoteContent::Differs(_) => private.digest.is_none() && !state.is_drifted(),
    };
    if !is_ours {
        diagnostics.add(Diagnostic::warning(
            format!("{} was left in place", place.url),
            "It holds other content than this resource wrote. If nothing else manages it, remove \
             it by hand.",
        ));
        return Ok(());
    }
    let deleted = place.remote.delete(&place.path).await;
    deleted.map_err(place.cannot("delete"))
}
