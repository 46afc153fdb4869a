//! `resource "remotefs_tree"`.

mod claimant;
mod inspect;
mod manifest;
mod model;
mod plan;
mod source;
mod transfer;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use self::claimant::Claimant;
use self::inspect::refresh;
use self::manifest::{Manifest, PrivateState};
use self::model::{Exclude, TreeModel};
use self::transfer::Transfer;
use crate::endpoint::{ConnectedPlace, Endpoints};
use crate::framework::{
    ApplyRequest, Attr, Block, Diagnostics, Object, Plan, PlanRequest, Resource, Result,
};
use crate::resource::claims::Claims;
use crate::resource::location;
use crate::resource::written_urls::WrittenUrls;

pub(crate) struct Tree {
    endpoints: Arc<Endpoints>,
    written_urls: Arc<WrittenUrls>,
    claims: Arc<Claims>,
    successions: Mutex<Successions>,
}

/// A tree that is replaced at its URL leaves its files to the new one, so the site stays up.
#[derive(Default)]
struct Successions {
    /// By URL, since several trees may share a directory.
    handed_over: HashMap<String, Vec<Manifest>>,
    /// Under `create_before_destroy`, the new tree comes first and inherits nothing.
    created_first: HashSet<String>,
}

impl Tree {
    pub(crate) fn new(
        endpoints: &Arc<Endpoints>,
        written_urls: &Arc<WrittenUrls>,
        claims: &Arc<Claims>,
    ) -> Self {
        Self {
            endpoints: Arc::clone(endpoints),
            written_urls: Arc::clone(written_urls),
            claims: Arc::clone(claims),
            successions: Mutex::default(),
        }
    }

    fn transfer<'a>(
        &'a self,
        place: &'a ConnectedPlace,
        manifest: &'a mut Manifest,
        private: &'a mut PrivateState,
        diagnostics: &'a Diagnostics,
    ) -> Transfer<'a> {
        Transfer {
            place,
            written_urls: &self.written_urls,
            claims: &self.claims,
            diagnostics,
            manifest: Mutex::new(manifest),
            private: Mutex::new(private),
            is_copying: false,
        }
    }

    fn claimant<'a>(&'a self, url: &'a str) -> Claimant<'a> {
        let claims = &self.claims;
        Claimant { claims, url }
    }
}

impl Successions {
    fn inherit(&mut self, url: &str) -> Manifest {
        let manifest = self.handed_over.get_mut(url).and_then(Vec::pop);
        if manifest.is_none() {
            self.created_first.insert(url.to_owned());
        }
        manifest.unwrap_or_default()
    }

    /// Returns false if the new tree is there already.
    fn hand_over(&mut self, url: &str, manifest: &Manifest) -> bool {
        if self.created_first.contains(url) {
            return false;
        }
        let manifests = self.handed_over.entry(url.to_owned()).or_default();
        manifests.push(manifest.clone());
        true
    }
}

impl Block for Tree {
    type Model = TreeModel;

    const NAME: &str = "remotefs_tree";
    const DESCRIPTION: &str = "A copy of a local folder. State holds a plain digest of each file, so it is not for secrets.";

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
        let mut private = PrivateState::decode(&prior.private)?.without_plan();
        let place = self.endpoints.find_stored(&state.location())?;
        private.unverified = place.is_none();
        if let Some(place) = place {
            let stored = Manifest::decode(&state.manifest)?;
            let mut manifest = stored.clone();
            refresh(&place, state.url.as_deref(), &mut manifest, &mut private).await?;
            private.unverified = self.claimant(&place.url).refreshed(&mut manifest);
            // Another format alone would show as a change outside Terraform.
            if manifest != stored {
                record(&mut state, &manifest);
            }
            state.url = Attr::Known(place.url);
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
        plan::plan(&self.endpoints, &self.claims, request, diagnostics).await
    }

    async fn plan_delete(&self, prior: Object<TreeModel>) -> Result<Vec<u8>> {
        let mut private = PrivateState::decode(&prior.private)?.without_plan();
        if let Some(url) = prior.state.url.as_deref() {
            let manifest = Manifest::decode(&prior.state.manifest)?;
            private.shared = self.claimant(url).release(manifest.paths());
        }
        Ok(private.encode())
    }

    async fn apply(
        &self,
        request: ApplyRequest<TreeModel>,
        diagnostics: &Diagnostics,
    ) -> Result<Object<TreeModel>> {
        let prior = request.prior;
        let mut state = request.planned.state;
        let mut private = PrivateState::decode(&request.planned.private)?;
        let owner = private.owner.unwrap_or_default();
        let place = self.endpoints.place(&state.location())?;
        let mut manifest = match &prior {
            Some(prior) => Manifest::decode(&prior.manifest)?,
            None => {
                private = PrivateState::default();
                self.successions.lock().inherit(&place.url)
            }
        };

        let transfer = self.transfer(&place, &mut manifest, &mut private, diagnostics);
        let copy = transfer::copy(transfer, owner, prior.as_ref(), &mut state);
        if let Err(error) = request.stop.run(copy).await {
            match prior {
                // The next plan must still see the new version.
                Some(prior) => state.content_version = prior.content_version,
                None if manifest.is_empty() => return Err(error),
                None => {}
            }
            // What was done until then must reach the state.
            diagnostics.add(error);
        }
        private.unverified = false;
        record(&mut state, &manifest);
        state.url = Attr::Known(place.url);
        Ok(Object {
            state,
            private: private.without_plan().encode(),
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
        manifest.shared.append(&mut private.shared);
        if private.successor_url.as_ref() == Some(&place.url)
            && self.successions.lock().hand_over(&place.url, &manifest)
        {
            return Ok(());
        }
        let transfer = self.transfer(&place, &mut manifest, &mut private, diagnostics);
        transfer.remove_all().await
    }
}

/// Fills in what the host has.
fn record(state: &mut TreeModel, manifest: &Manifest) {
    let digest = Attr::Known(manifest.digest());
    if state.digest != digest {
        state.changes = Attr::Null;
    }
    state.digest = digest;
    state.manifest = manifest.encode();
}
