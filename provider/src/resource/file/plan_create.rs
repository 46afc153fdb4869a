//! Plans a new file, and the second half of a replacement.

use tokio::time::timeout;

use super::compare::{HOST_TIMEOUT, sha512_on_host};
use super::model::FileModel;
use super::private_state::PrivateState;
use super::run::Run;
use super::source::{self, Source};
use super::step::{Creation, Overwrite, Step, Target};
use super::{ignition, overwrite, recipients, warnings};
use crate::framework::{Attr, Diagnostic, Diagnostics, Plan, Result};
use crate::resource::location;

/// `private` is empty, unless this is the second plan of a replacement. Terraform drops the
/// warnings of that plan.
pub(super) async fn create(
    run: &Run,
    private: &[u8],
    mut state: FileModel,
    source: &Source,
    diagnostics: &Diagnostics,
) -> Result<Plan<FileModel>> {
    let is_replacement = !private.is_empty();
    let mut private = PrivateState::decode(private)?;
    // This is not an error yet. `destroy` starts with an ordinary plan, and it must work without
    // the secret.
    if source.is_null() {
        diagnostics.add(source::no_content_error().into_warning());
    }
    source.check_local_file(diagnostics)?;
    state.url = location::planned_url(&run.endpoints, &state.location())?;
    check_transport(run, &state)?;
    state.drifted = Attr::Known(false);
    let target = Target::of(&state);
    if !is_replacement {
        if let Some(name) = target.name() {
            run.claims.claim(name, state.claim(source))?;
        }
        recipients::warn(&run.endpoints, None, &state, false, diagnostics)?;
        ignition::check(&run.endpoints, &state, source, diagnostics).await?;
    }
    if let Some(value) = source.inline() {
        run.split_guard.add_written(&state, value).await?;
    }

    let overwrite = plan_overwrite(run, &state, &mut private).await;
    if !is_replacement && (state.is_pinned() || !state.may_overwrite()) {
        // A tainted object gets only this plan.
        let stored = state.url.known().and_then(|url| run.succession.stored(url));
        if matches!(overwrite, Overwrite::Never) {
            warn_if_path_is_taken(run, &state, source, diagnostics).await;
        } else if stored.is_some_and(|stored| stored.is_drifted) {
            diagnostics.add(warnings::edit_is_lost(&state));
        }
    }
    private.step = Some(Step::Create(Creation {
        target,
        overwrite,
        has_content: !source.is_null(),
    }));
    Ok(Plan {
        state,
        private: private.encode(),
        requires_replace: Vec::new(),
    })
}

async fn plan_overwrite(run: &Run, state: &FileModel, private: &mut PrivateState) -> Overwrite {
    let replaced_url = private.replaced_url.take();
    if state.may_overwrite() {
        return Overwrite::Any;
    }
    // An unknown URL may turn out to be that of the replaced file.
    let Some(url) = state.url.known().or(replaced_url.as_ref()) else {
        let path = state.location().remote_path().ok().flatten();
        run.succession
            .drop_old_plans(&path.unwrap_or_default().to_url());
        return Overwrite::Never;
    };
    let is_drifted = run.succession.stored(url).is_some_and(|it| it.is_drifted);
    if is_drifted && state.refuses_overwrite() {
        return Overwrite::Never;
    }
    let own = run.succession.add_successor(url).await;
    let of_tree = run.succession.take_from_tree(url).map(Overwrite::OfTree);
    own.map(Overwrite::Own)
        .or(of_tree)
        .unwrap_or(Overwrite::Never)
}

/// An endpoint that cannot be used yet is left to the apply.
pub(super) fn check_transport(run: &Run, state: &FileModel) -> Result<()> {
    match run.endpoints.find(&state.location()) {
        Ok(Some(place)) => state.check_transport(&place),
        Ok(None) | Err(_) => Ok(()),
    }
}

/// Warns if the owner or the group cannot be found on the host. The apply may still create it.
pub(super) async fn check_accounts(run: &Run, state: &FileModel, diagnostics: &Diagnostics) {
    if let Ok(Some(place)) = run.endpoints.find(&state.location())
        && let Ok(Err(error)) = timeout(HOST_TIMEOUT, state.ownership.resolve(&place)).await
    {
        diagnostics.add(error.into_warning());
    }
}

/// A host that cannot be reached is no error. The apply checks again.
pub(super) async fn warn_if_path_is_taken(
    run: &Run,
    state: &FileModel,
    source: &Source,
    diagnostics: &Diagnostics,
) {
    let stat = run.ask_host(state, async |place| place.remote.stat(&place.path).await);
    let Some(Some(stat)) = stat.await else {
        return;
    };
    let url = state.display_name();
    if stat.is_directory {
        diagnostics.add(Diagnostic::warning(
            format!("{url} is a directory"),
            "The apply fails, unless it removes that directory first.",
        ));
        return;
    }
    if state.may_overwrite() {
        return;
    }
    if let Ok(Some(ours)) = source.planned_sha512().await
        && let Some(Some(found)) = run.ask_host(state, sha512_on_host).await
        && overwrite::loses_nothing(state, &found, &ours)
    {
        return;
    }
    diagnostics.add(Diagnostic::warning(
        format!("{url} is already there, so the apply may fail"),
        format!(
            "{} If this plan takes the file from another resource, the apply overwrites it. To \
             keep the secret of a renamed resource, add a moved block.",
            overwrite::overwrite_advice(state)
        ),
    ));
}
