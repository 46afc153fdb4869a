//! `resource "remotefs_identity"`: one enrolment of a host, from its invitation to its revocation.

mod lookup;
mod model;

use std::sync::Arc;

use async_trait::async_trait;
use davkeep_client::identities::InviteRequest;

use self::lookup::{Namesakes, look_up, not_known, refresh};
use self::model::{IdentityModel, check_name, root};
use crate::endpoint::{ConnectedPlace, Endpoints};
use crate::framework::{
    ApplyRequest, Attr, Block, Diagnostic, Diagnostics, Model, Name, Object, Plan, PlanRequest,
    Resource, Result,
};
use crate::resource::difference::Difference;
use crate::resource::location;
use crate::resource::notes::Notes;
use crate::resource::stored::Issued;

pub(crate) struct HostIdentity {
    endpoints: Arc<Endpoints>,
    namesakes: Namesakes,
}

impl HostIdentity {
    pub(crate) fn new(endpoints: &Arc<Endpoints>, notes: &Arc<Notes>) -> Self {
        Self {
            endpoints: Arc::clone(endpoints),
            namesakes: Namesakes::new(notes),
        }
    }

    /// Returns the attributes that force a replacement, which revokes the host.
    fn plan_change(
        &self,
        prior: &IdentityModel,
        private: &Issued,
        state: &IdentityModel,
    ) -> Result<Vec<Name>> {
        // State had no `keepers` to compare with, and a value that is unknown may well be the same.
        if private.imported && !private.revoked {
            lookup::check_is_same_host(&self.endpoints, prior, private, state)?;
            return Ok(Vec::new());
        }
        let names = IdentityModel::names();
        let mut requires_replace = Vec::new();
        if state.name != prior.name {
            requires_replace.push(names.name);
        }
        if state.keepers != prior.keepers {
            requires_replace.push(names.keepers);
        }
        let place = location::compare(&self.endpoints, &prior.location(), &state.location())?;
        if place != Difference::Same {
            requires_replace.push(names.endpoint.webdav);
        }
        Ok(requires_replace)
    }
}

impl Block for HostIdentity {
    type Model = IdentityModel;

    const NAME: &str = "remotefs_identity";
    const DESCRIPTION: &str = "Invites a host to enrol with a davkeep server, and revokes it at \
        destroy. The host makes its own key. **The short-lived invitation is in state.**";

    fn validate(&self, config: &IdentityModel) -> Result<()> {
        for group in config.groups.known().into_iter().flat_map(|set| &set.0) {
            let checked = match group {
                Attr::Known(group) => check_name(group),
                Attr::Null => Err("A group cannot be null.".to_owned()),
                Attr::Unknown => Ok(()),
            };
            checked.map_err(|reason| {
                Diagnostic::error("invalid groups", reason).at(IdentityModel::names().groups)
            })?;
        }
        config.location().validate()
    }
}

#[async_trait]
impl Resource for HostIdentity {
    /// An identity always stays in the state. A new one would rebuild the machine whose config
    /// holds the invitation, and a forgotten one would never be revoked.
    async fn read(
        &self,
        prior: Object<IdentityModel>,
        diagnostics: &Diagnostics,
    ) -> Result<Option<Object<IdentityModel>>> {
        self.namesakes.add_managed(prior.state.id());
        match self.endpoints.find_stored(&prior.state.location())? {
            Some(place) => refresh(&place, prior, diagnostics).await.map(Some),
            None => Ok(Some(prior)),
        }
    }

    async fn plan(
        &self,
        request: PlanRequest<IdentityModel>,
        diagnostics: &Diagnostics,
    ) -> Result<Plan<IdentityModel>> {
        let mut state = request.proposed;
        let mut requires_replace = Vec::new();
        // An unknown one would put an update of each sealed file into the plan.
        if state.recipient.is_unknown() {
            state.recipient = request
                .prior
                .as_ref()
                .map(|it| it.recipient.clone())
                .unwrap_or_default();
        }
        if let Some(prior) = request.prior {
            self.namesakes.add_managed(prior.id());
            location::keep_spelling(&prior.location(), &mut root(), &mut state.endpoint)?;
            let private = Issued::decode(&request.private)?;
            requires_replace = self.plan_change(&prior, &private, &state)?;
        } else if let Ok(Some(place)) = self.endpoints.find(&state.location()) {
            let namesakes = &self.namesakes;
            namesakes.warn_at_create(&place, &state, diagnostics).await;
        }
        Ok(Plan {
            state,
            private: request.private,
            requires_replace,
        })
    }

    async fn apply(
        &self,
        request: ApplyRequest<IdentityModel>,
        _: &Diagnostics,
    ) -> Result<Object<IdentityModel>> {
        let planned = request.planned;
        let Some(prior) = request.prior else {
            let place = self.endpoints.place(&planned.state.location())?;
            return request.stop.run(invite(&place, planned.state)).await;
        };
        if planned.state.groups() != prior.groups() {
            let place = self.endpoints.place(&planned.state.location())?;
            request.stop.run(set_groups(&place, &planned.state)).await?;
        }
        // The host may have enrolled or renewed since the plan. Terraform refuses a result that
        // differs from the plan, so `enrolled` and `expires` wait for the next refresh.
        let private = Issued {
            imported: false,
            ..Issued::decode(&planned.private)?
        };
        Ok(Object {
            state: planned.state,
            private: private.encode(),
        })
    }

    async fn delete(&self, prior: Object<IdentityModel>, _: &Diagnostics) -> Result<()> {
        let state = prior.state;
        let name = state.name();
        let place = self.endpoints.stored_place(&state.location())?;

        // A server also confirms the revocation of an ID that it does not know, because it may
        // have been restored from a backup. That proves nothing if it is another server.
        let server = Issued::decode(&prior.private)?.server;
        if let Some(server) = server.or_else(|| state.invitation_url())
            && server != place.origin
            && look_up(&place, &state).await?.is_none()
        {
            return Err(Diagnostic::error(
                format!(
                    "cannot revoke {name}: it was invited on {server}, and {} does not know it",
                    place.origin
                ),
                format!(
                    "Point the provider at that server. If it is gone, forget the identity with \
                     `terraform state rm`. If this one was restored from its backup, first run \
                     `davkeep cert revoke {name}` there."
                ),
            ));
        }

        let action = format!("revoke {name} on");
        let api = place.api().map_err(place.cannot(&action))?;
        let revoked = api.revoke_identity(state.id(), name).await;
        revoked.map_err(place.cannot(&action))
    }

    async fn import(&self, id: &str, _: IdentityModel) -> Result<Object<IdentityModel>> {
        lookup::import(&self.endpoints, id).await
    }
}

async fn invite(place: &ConnectedPlace, mut state: IdentityModel) -> Result<Object<IdentityModel>> {
    let action = format!("invite {} on", state.name());
    let request = InviteRequest {
        name: state.name().to_owned(),
        groups: state.groups(),
        ttl: state.ttl.known().cloned(),
    };
    let api = place.api().map_err(place.cannot(&action))?;
    let created = api.invite(&request).await.map_err(place.cannot(&action))?;
    let invitation = serde_json::to_string(&created.invitation).expect("it holds only text");

    state.id = Attr::Known(created.identity.id);
    state.invitation = Attr::Known(invitation);
    state.enrolled = Attr::Known(created.identity.enrolled);
    state.expires = Attr::Known(created.identity.expires);
    let private = Issued::by(place).encode();
    Ok(Object { state, private })
}

async fn set_groups(place: &ConnectedPlace, state: &IdentityModel) -> Result<()> {
    let action = format!("set the groups of {} on", state.name());
    let api = place.api().map_err(place.cannot(&action))?;
    let changed = api.set_groups(state.id(), state.groups()).await;
    match changed.map_err(place.cannot(&action))? {
        Some(_) => Ok(()),
        None => Err(not_known(place, state)),
    }
}
