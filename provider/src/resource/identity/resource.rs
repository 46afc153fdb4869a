//! `resource "remotefs_identity"`: one enrolment of a host, from its invitation to its revocation.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use davkeep_api::identities::{Identity, Invitation, InviteRequest};

use super::difference::Difference;
use super::{issuing_server, location};
use crate::endpoint::{self, EndpointBlocks, Endpoints, Location, Place};
use crate::framework::{
    ApplyRequest, Attr, Block, Diagnostic, Diagnostics, Map, Model, Object, Plan, PlanRequest,
    Resource, Result, Set, computed, flatten, model, optional, required,
};

model! {
    pub(crate) struct IdentityModel {
        name: Attr<String> =
            required("The host's name, which the server's rules know as `cert:NAME`.")
                .checked(check_name),
        groups: Attr<Set<String>> =
            optional("The host's groups. A change takes effect without a new certificate."),
        ttl: Attr<String> =
            optional("How long a new invitation is good for, such as `30m`. The default is `1h`.")
                .checked(endpoint::duration),
        keepers: Attr<Map<String>> =
            optional("A change to this map revokes the host, and makes a new invitation."),
        id: Attr<String> = computed("The enrolment's ID, which each of its certificates carries."),
        invitation: Attr<String> =
            computed("The JSON text that `davkeep enroll` reads. It never changes.").sensitive(),
        enrolled: Attr<bool> =
            computed("Whether a host had used the invitation at the last refresh."),
        expires: Attr<String> = computed(
            "When the host's certificate ends (RFC 3339). Until it has enrolled, when the \
             invitation does."
        ),
        recipient: Attr<String> = computed(
            "The host's age public key, for the `recipients` of a sealed file. It is null until the \
             host has enrolled."
        ),
        endpoint: EndpointBlocks = flatten().without(EndpointBlocks::names().sftp),
    }
}

pub(crate) struct HostIdentity {
    endpoints: Arc<Endpoints>,
}

impl HostIdentity {
    pub(crate) fn new(endpoints: &Arc<Endpoints>) -> Self {
        Self {
            endpoints: Arc::clone(endpoints),
        }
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
        let Some(place) = self.endpoints.find_stored(&prior.state.location())? else {
            return Ok(Some(prior));
        };
        let Some(found) = look_up(&place, &prior.state).await? else {
            diagnostics.add(not_known(&place, &prior.state).into_warning());
            return Ok(Some(prior));
        };

        let mut state = prior.state;
        state.enrolled = Attr::Known(found.enrolled);
        state.expires = Attr::Known(found.expires);
        // A server that was restored from a backup may have forgotten the key, but the host has not.
        if let Some(recipient) = found.recipient {
            if state
                .recipient
                .known()
                .is_some_and(|known| *known != recipient)
            {
                diagnostics.add(key_changed(&state, &recipient));
            }
            state.recipient = Attr::Known(recipient);
        }
        if let Some(reason) = found.ended {
            diagnostics.add(Diagnostic::warning(
                format!("the identity of {} has ended: {reason}", state.name()),
                "Nothing is planned for it. To invite the host again, apply with -replace and \
                 this resource's address, and give the host the new invitation.",
            ));
        } else if found.groups != state.groups() {
            state.groups = Attr::Known(Set(found.groups.into_iter().map(Attr::Known).collect()));
        }
        // The server may have moved to another address.
        let private = issuing_server::encode(&place);
        Ok(Some(Object { state, private }))
    }

    async fn plan(
        &self,
        request: PlanRequest<IdentityModel>,
        _: &Diagnostics,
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
            location::keep_spelling(&prior.location(), &mut root(), &mut state.endpoint)?;

            let names = IdentityModel::names();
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
        Ok(planned)
    }

    async fn delete(&self, prior: Object<IdentityModel>, _: &Diagnostics) -> Result<()> {
        let state = prior.state;
        let name = state.name();
        let place = self.endpoints.stored_place(&state.location())?;

        // A server also confirms the revocation of an ID that it does not know, because it may
        // have been restored from a backup. That proves nothing if it is another server.
        let server = issuing_server::decode(&prior.private).or_else(|| state.invitation_url());
        if let Some(server) = server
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
}

impl IdentityModel {
    fn location(&self) -> Location {
        location::new(&root(), &self.endpoint)
    }

    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    fn id(&self) -> &str {
        self.id.as_deref().unwrap_or_default()
    }

    fn groups(&self) -> BTreeSet<String> {
        let groups = self.groups.known().into_iter().flat_map(|set| &set.0);
        groups.filter_map(Attr::known).cloned().collect()
    }

    /// The server's own idea of its address. Terraform drops the private state of a tainted
    /// object, and this is then all that is known.
    fn invitation_url(&self) -> Option<String> {
        let invitation: Invitation = serde_json::from_str(self.invitation.as_deref()?).ok()?;
        Some(invitation.url)
    }
}

/// An identity has no path, so it is placed at the endpoint's base.
fn root() -> Attr<String> {
    Attr::Known("/".to_owned())
}

fn check_name(name: &str) -> std::result::Result<(), String> {
    davkeep_certs::check_name(name).map_err(|_| {
        "A name has up to 64 lower-case letters, digits and . _ @ -, and starts with a letter or \
         a digit."
            .to_owned()
    })
}

async fn invite(place: &Place, mut state: IdentityModel) -> Result<Object<IdentityModel>> {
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
    let private = issuing_server::encode(place);
    Ok(Object { state, private })
}

/// Returns `None` if the server does not know the identity.
async fn look_up(place: &Place, state: &IdentityModel) -> Result<Option<Identity>> {
    let action = format!("look up {} on", state.name());
    let api = place.api().map_err(place.cannot(&action))?;
    let found = api.identity(state.id()).await;
    found.map_err(place.cannot(&action))
}

async fn set_groups(place: &Place, state: &IdentityModel) -> Result<()> {
    let action = format!("set the groups of {} on", state.name());
    let api = place.api().map_err(place.cannot(&action))?;
    let changed = api.set_groups(state.id(), state.groups()).await;
    match changed.map_err(place.cannot(&action))? {
        Some(_) => Ok(()),
        None => Err(not_known(place, state)),
    }
}

fn key_changed(state: &IdentityModel, recipient: &str) -> Diagnostic {
    Diagnostic::warning(
        format!("the recipient of {} has changed", state.name()),
        format!(
            "The server now names {recipient}, and an apply seals to that key. Someone who controls \
             the server, or has the host's certificate, could have chosen it. Compare it with \
             age.key in the host's identity folder first."
        ),
    )
}

fn not_known(place: &Place, state: &IdentityModel) -> Diagnostic {
    let name = state.name();
    Diagnostic::error(
        format!("{} does not know the identity of {name}", place.origin),
        "If the server was restored from a backup, an enrolled host still works, and is known \
         again after its next request. Otherwise, check that the provider points at the right \
         server. To invite the host again, apply with -replace and this resource's address.",
    )
}
