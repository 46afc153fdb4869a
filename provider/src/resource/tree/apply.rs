//! The work of a create or an update: read the source, check it, and copy it.

use super::changes::Changes;
use super::claimant::Claimant;
use super::manifest::digest_of;
use super::model::TreeModel;
use super::refresh::refresh;
use super::source::{self, Source, SourceDir};
use super::sync::Transfer;
use crate::framework::{Attr, Result};

/// Fills in `digest` and `changes`, if the plan could not.
pub(super) async fn copy(
    mut sync: Transfer<'_>,
    owner: u64,
    prior: Option<&TreeModel>,
    state: &mut TreeModel,
) -> Result<()> {
    // A saved plan may be old. But if it says that a pinned source stays unread, that holds.
    if !(state.is_pinned() && state.digest.is_known()) {
        let stored_url = prior.and_then(|prior| prior.url.as_deref());
        let manifest = sync.manifest.get_mut();
        refresh(sync.place, stored_url, manifest, sync.private.get_mut()).await?;
    }
    let pinned = match prior {
        Some(prior) => Source::still_pinned(prior, state, sync.manifest.get_mut())?,
        None => None,
    };
    let source = match pinned {
        Some(source) => source,
        None => {
            let directory = SourceDir::find(state)?.expect("an apply knows its configuration");
            directory.scan().await?
        }
    };

    let changes = Changes::between(sync.manifest.get_mut(), &source);
    if source.files.is_empty() {
        // The files on the host may be those of the tree that this one replaces.
        let may_empty_another = prior.is_none() && may_hold_files(&sync).await;
        if state.is_pinned() || !changes.removed.is_empty() || may_empty_another {
            return Err(source::empty());
        }
    }
    let digest = digest_of(&source.files);
    if state
        .digest
        .known()
        .is_some_and(|planned| *planned != digest)
    {
        return Err(source::changed("source_dir"));
    }
    settle_claims(&sync, owner, &source, &changes)?;

    if state.changes.is_unknown() {
        state.changes = Attr::Known(changes.giving(&digest));
    }
    state.digest = Attr::Known(digest);
    sync.copy(&source, &changes).await
}

/// The plan may have had to guess at the source's files.
fn settle_claims(sync: &Transfer, owner: u64, source: &Source, changes: &Changes) -> Result<()> {
    let claims = sync.claims;
    let claimant = Claimant {
        claims,
        url: &sync.place.url,
    };
    for path in &changes.added {
        claims.check_unexpected(&claimant.url_of(path))?;
    }
    claimant.claim(source.files.keys(), owner)?;
    for path in sync.manifest.lock().paths() {
        if !source.files.contains_key(path) {
            claims.withdraw(&claimant.url_of(path), owner);
        }
    }
    Ok(())
}

async fn may_hold_files(sync: &Transfer<'_>) -> bool {
    let place = sync.place;
    let members = place.remote.list(&place.path).await;
    match members {
        Ok(members) => members.is_some_and(|members| !members.is_empty()),
        Err(_) => !matches!(place.remote.stat(&place.path).await, Ok(None)),
    }
}
