//! The life of a tree: refresh, plan, apply and delete.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::changes::Changes;
use super::manifest::{Manifest, PrivateState, digest_of};
use super::model::TreeModel;
use super::refresh::refresh;
use super::source::{self, Exclude, Source};
use super::sync::Sync;
use crate::endpoint::{Endpoints, Place};
use crate::framework::{
    ApplyRequest, Attr, Block, Diagnostic, Diagnostics, Model, Object, Plan, PlanRequest, Resource,
    Result,
};
use crate::resource::difference::Difference;
use crate::resource::location;
use crate::resource::written_urls::WrittenUrls;

pub(crate) struct Tree {
    endpoints: Arc<Endpoints>,
    written_urls: Arc<WrittenUrls>,
    /// What a replaced tree leaves to the new one at its URL. Terraform replaces a tree whose first
    /// apply failed, and that must not start from nothing.
    handed_over: Mutex<HashMap<String, Manifest>>,
}

impl Tree {
    pub(crate) fn new(endpoints: &Arc<Endpoints>, written_urls: &Arc<WrittenUrls>) -> Self {
        Self {
            endpoints: Arc::clone(endpoints),
            written_urls: Arc::clone(written_urls),
            handed_over: Mutex::default(),
        }
    }

    fn sync<'a>(
        &'a self,
        place: &'a Place,
        manifest: &'a mut Manifest,
        private: &'a mut PrivateState,
    ) -> Sync<'a> {
        Sync {
            place,
            written_urls: &self.written_urls,
            manifest: Mutex::new(manifest),
            private: Mutex::new(private),
        }
    }
}

impl Block for Tree {
    type Model = TreeModel;

    const NAME: &str = "remotefs_tree";
    const DESCRIPTION: &str = "A copy of a local directory. State holds a plain digest of each file, so it is not for secrets.";

    fn validate(&self, config: &TreeModel) -> Result<()> {
        Exclude::parse(config)?;
        config.location().validate()
    }
}

#[async_trait]
impl Resource for Tree {
    async fn read(
        &self,
        prior: Object<TreeModel>,
        _: &Diagnostics,
    ) -> Result<Option<Object<TreeModel>>> {
        let mut state = prior.state;
        let mut private = PrivateState::decode(&prior.private)?;
        let place = self.endpoints.find_stored(&state.location())?;
        private.unverified = place.is_none();
        private.successor_url = None;
        if let Some(place) = place {
            let mut manifest = Manifest::decode(&state.manifest)?;
            refresh(&place, state.url.as_deref(), &mut manifest, &mut private).await?;
            record(&mut state, place, &manifest);
        }
        Ok(Some(Object {
            state,
            private: private.encode(),
        }))
    }

    async fn plan(
        &self,
        request: PlanRequest<TreeModel>,
        diagnostics: &Diagnostics,
    ) -> Result<Plan<TreeModel>> {
        let endpoints = &self.endpoints;
        let is_create = request.prior.is_none();
        let prior = request.prior.unwrap_or_default();
        let mut private = PrivateState::decode(&request.private)?;
        let mut state = request.proposed;
        let prior_location = prior.location();
        let mut requires_replace = Vec::new();
        if !is_create {
            location::keep_spelling(&prior_location, &mut state.path, &mut state.endpoint)?;
            if location::compare(endpoints, &prior_location, &state.location())? != Difference::Same
            {
                let names = TreeModel::names();
                requires_replace = vec![names.path, names.endpoint.webdav, names.endpoint.sftp];
            }
        }

        let manifest = Manifest::decode(&prior.manifest)?;
        let source = Source::scan(&state).await?;
        if let Some(source) = &source {
            refuse_to_empty(source, &manifest)?;
        }
        let is_current = state == prior
            && !private.unverified
            && source
                .as_ref()
                .is_some_and(|source| source.files == manifest.files)
            && !location::host_may_change(
                endpoints,
                &prior.url,
                &prior_location,
                &state.location(),
            )?;
        if !is_current {
            describe(&mut state, source.as_ref(), &manifest);
            state.url = location::planned_url(endpoints, &state.location())?;
        }
        location::warn_of_tilde(&prior.url, &state.url, diagnostics);
        private.successor_url = state.url.known().filter(|_| is_create).cloned();
        Ok(Plan {
            state,
            private: private.encode(),
            requires_replace,
        })
    }

    async fn apply(
        &self,
        request: ApplyRequest<TreeModel>,
        diagnostics: &Diagnostics,
    ) -> Result<Object<TreeModel>> {
        let mut state = request.planned.state;
        let place = self.endpoints.place(&state.location())?;
        let (mut manifest, mut private, stored_url) = match request.prior {
            Some(prior) => (
                Manifest::decode(&prior.manifest)?,
                PrivateState::decode(&request.planned.private)?,
                prior.url,
            ),
            None => {
                let manifest = self.handed_over.lock().remove(&place.url);
                (
                    manifest.unwrap_or_default(),
                    PrivateState::default(),
                    Attr::Null,
                )
            }
        };
        let copy = async {
            let source = Source::scan(&state)
                .await?
                .expect("an apply knows its configuration");
            if state
                .digest
                .as_deref()
                .is_some_and(|planned| planned != digest_of(&source.files))
            {
                return Err(source::changed("source_dir"));
            }
            // A saved plan may be old.
            refresh(&place, stored_url.as_deref(), &mut manifest, &mut private).await?;
            refuse_to_empty(&source, &manifest)?;
            self.sync(&place, &mut manifest, &mut private)
                .copy(&source)
                .await
        };
        let outcome = request.stop.run(copy).await;
        let has_done_nothing = manifest == Manifest::default() && stored_url.is_null();
        match outcome {
            Err(error) if has_done_nothing => return Err(error),
            // What was done until then must reach the state.
            outcome => drop(diagnostics.ok_or_add(outcome)),
        }
        private.unverified = false;
        if state.changes.is_unknown() {
            state.changes = Attr::Null;
        }
        record(&mut state, place, &manifest);
        Ok(Object {
            state,
            private: private.encode(),
        })
    }

    async fn delete(&self, prior: Object<TreeModel>, diagnostics: &Diagnostics) -> Result<()> {
        let state = prior.state;
        let Some(place) =
            location::place_to_delete(&self.endpoints, &state.location(), &state.url, diagnostics)?
        else {
            return Ok(());
        };
        let mut manifest = Manifest::decode(&state.manifest)?;
        let mut private = PrivateState::decode(&prior.private)?;
        let is_successor_to_come = private.successor_url.as_ref() == Some(&place.url)
            && !self.written_urls.lock(&place.url).await.was_written();
        if is_successor_to_come {
            self.handed_over.lock().insert(place.url, manifest);
            return Ok(());
        }
        if !manifest.unconfirmed.is_empty() {
            refresh(&place, None, &mut manifest, &mut private).await?;
        }
        self.sync(&place, &mut manifest, &mut private)
            .remove_all()
            .await
    }
}

/// Fills in what a plan can know.
fn describe(state: &mut TreeModel, source: Option<&Source>, manifest: &Manifest) {
    state.manifest = Attr::Unknown;
    state.digest = Attr::Unknown;
    state.changes = Attr::Unknown;
    if let Some(source) = source {
        let changes = Changes::between(&manifest.files, &source.files);
        let digest = digest_of(&source.files);
        // Terraform hides a value that stays the same, as it would if one file were edited twice.
        state.changes = Attr::Known(format!("{changes}, giving {}", &digest[..8]));
        state.digest = Attr::Known(digest);
    }
}

/// Fills in what the host has.
fn record(state: &mut TreeModel, place: Place, manifest: &Manifest) {
    let digest = Attr::Known(digest_of(&manifest.files));
    if state.digest != digest {
        state.changes = Attr::Null;
    }
    state.digest = digest;
    state.manifest = manifest.encode();
    state.url = Attr::Known(place.url);
}

/// An empty source is more often a failed build or a missing mount than a wish.
fn refuse_to_empty(source: &Source, manifest: &Manifest) -> Result<()> {
    if source.files.is_empty() && !manifest.files.is_empty() {
        let error = Diagnostic::error(
            "source_dir holds no file",
            "Nothing was changed on the host. Check source_dir and exclude. To delete all files, \
             remove this resource, or destroy it with -refresh=false.",
        );
        return Err(error.at(TreeModel::names().source_dir));
    }
    Ok(())
}
