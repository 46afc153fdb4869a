//! Plans a create, an update or a replacement.

use std::collections::BTreeSet;

use super::claimant::Claimant;
use super::manifest::{Manifest, PrivateState, digest_of};
use super::model::TreeModel;
use super::source::{self, Changes, Source, SourceDir};
use super::transfer::left_in_place;
use crate::endpoint::Endpoints;
use crate::framework::{Attr, Diagnostic, Diagnostics, Model, Plan, PlanRequest, Result};
use crate::remote::RemotePath;
use crate::resource::claims::Claims;
use crate::resource::difference::Difference;
use crate::resource::location;

pub(super) async fn plan(
    endpoints: &Endpoints,
    claims: &Claims,
    request: PlanRequest<TreeModel>,
    diagnostics: &Diagnostics,
) -> Result<Plan<TreeModel>> {
    let is_create = request.prior.is_none();
    let prior = request.prior.unwrap_or_default();
    let manifest = Manifest::decode(&prior.manifest)?;
    let mut private = PrivateState::decode(&request.private)?;
    let mut state = request.proposed;

    let old_location = prior.location();
    if !is_create {
        location::keep_spelling(&old_location, &mut state.path, &mut state.endpoint)?;
    }
    let new_location = state.location();
    let is_moved = !is_create
        && location::compare(endpoints, &old_location, &new_location)? != Difference::Same;
    let knows_host = !is_create
        && !private.unverified
        && !location::host_may_change(endpoints, &prior.url, &old_location, &new_location)?;

    let source = if !state.is_pinned() {
        match scan(&state, &manifest, is_create).await? {
            Ok(source) => source,
            // The old tree would be deleted before the apply of the new one could fail.
            Err(absence) if is_moved => return Err(absence.with_way_to_destroy()),
            // A destroy makes this plan too, and must not need the source.
            Err(absence) => {
                diagnostics.add(absence.into_warning());
                None
            }
        }
    } else if knows_host && !is_moved {
        Source::still_pinned(&prior, &state, &manifest)?
    } else {
        None
    };
    if state.is_pinned() && source.is_some() {
        warn_if_unread(&prior, &state, diagnostics);
    }

    let is_current =
        knows_host && state == prior && source.as_ref().is_some_and(|it| it.is_copied(&manifest));
    if !is_current {
        state.url = location::planned_url(endpoints, &new_location)?;
        describe(&mut state, source.as_ref(), &manifest, diagnostics);
    }
    let owner = *private.owner.get_or_insert_with(rand::random);
    if claim(claims, owner, &prior, &state, source.as_ref(), &manifest)? {
        // The plan of an update is made again at apply, where it keeps the other's delete away.
        state.manifest = Attr::Unknown;
    }

    location::warn_of_tilde(&prior.url, &state.url, diagnostics);
    private.successor_url = state.url.known().filter(|_| is_create).cloned();
    let names = TreeModel::names();
    let mut requires_replace = Vec::new();
    if is_moved {
        requires_replace = vec![names.path, names.endpoint.webdav, names.endpoint.sftp];
    }
    Ok(Plan {
        state,
        private: private.encode(),
        requires_replace,
    })
}

/// `None` if only the apply can know the source. The inner error says that it is missing or has
/// lost its files, which a build may still mend.
async fn scan(
    state: &TreeModel,
    manifest: &Manifest,
    is_create: bool,
) -> Result<Result<Option<Source>>> {
    let source = match SourceDir::find(state) {
        Ok(Some(directory)) => directory
            .scan()
            .await
            .map_err(Diagnostic::with_way_to_destroy)?,
        Ok(None) => return Ok(Ok(None)),
        Err(absence) => return Ok(Err(absence)),
    };
    Ok(match (source.files.is_empty(), is_create) {
        (true, true) => Ok(None),
        (true, false) if !manifest.files.is_empty() => Err(source::empty()),
        _ => Ok(Some(source)),
    })
}

/// Fills in what a plan can know.
fn describe(
    state: &mut TreeModel,
    source: Option<&Source>,
    manifest: &Manifest,
    diagnostics: &Diagnostics,
) {
    state.manifest = Attr::Unknown;
    state.digest = Attr::Unknown;
    state.changes = Attr::Unknown;
    let Some(source) = source else {
        return;
    };
    let changes = Changes::between(manifest, source);
    let digest = digest_of(&source.files);
    state.changes = Attr::Known(changes.giving(&digest));
    state.digest = Attr::Known(digest);
    if !changes.left.is_empty() {
        let url = state.url.as_deref().unwrap_or("the tree");
        diagnostics.add(left_in_place(url, changes.left));
    }
}

/// Claims the files that the tree will have, and releases the rest. Returns whether another object
/// may delete one of the first.
fn claim(
    claims: &Claims,
    owner: u64,
    prior: &TreeModel,
    state: &TreeModel,
    source: Option<&Source>,
    manifest: &Manifest,
) -> Result<bool> {
    let expected;
    let paths: BTreeSet<&RemotePath> = match source {
        Some(source) => source.files.keys().collect(),
        None => {
            expected = expected_paths(state, manifest)?;
            expected.iter().collect()
        }
    };
    if let Some(url) = prior.url.as_deref() {
        let stays = |path| state.url == prior.url && paths.contains(path);
        Claimant { claims, url }.release(manifest.paths().filter(|path| !stays(*path)));
    }
    let Some(url) = state.url.as_deref() else {
        return Ok(false);
    };
    if source.is_none() {
        claims.expect_files_in(url);
    }
    Claimant { claims, url }.claim(paths, owner)
}

/// A guess at the files of a source that only the apply will read: the names that it has now, or
/// else those that it had last.
fn expected_paths(state: &TreeModel, manifest: &Manifest) -> Result<Vec<RemotePath>> {
    if state.exclude.has_unknown() {
        return Ok(Vec::new());
    }
    let directory = SourceDir::find(state).ok().flatten();
    Ok(match directory.and_then(|it| it.walk().ok()) {
        Some(files) if !files.is_empty() => files.into_iter().map(|(path, _)| path).collect(),
        _ => Vec::from_iter(Source::as_copied(manifest, state)?.files.into_keys()),
    })
}

/// A new pattern takes effect at once, but more files can only come from the source.
fn warn_if_unread(prior: &TreeModel, state: &TreeModel, diagnostics: &Diagnostics) {
    let keeps_patterns = prior
        .patterns()
        .all(|old| state.patterns().any(|new| new == old));
    if !keeps_patterns || state.source_dir != prior.source_dir {
        let warning = Diagnostic::warning(
            "source_dir is not read, because content_version is the same",
            "No file is added or changed. To copy the source, change content_version too.",
        );
        diagnostics.add(warning.at(TreeModel::names().content_version));
    }
}
