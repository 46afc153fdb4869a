//! Looks up the server's enrolments: for a refresh, for an import, and to warn of namesakes.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use davkeep_client::identities::Identity;
use davkeep_client::routes;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::model::{IdentityModel, check_name};
use crate::endpoint::{ConnectedPlace, Endpoints};
use crate::framework::{Attr, Diagnostic, Diagnostics, Object, Result};
use crate::resource::location;
use crate::resource::notes::{Note, Notes};
use crate::resource::stored::Issued;

/// How long a plan waits for the server. It is short, because the apply may be what starts it.
const SERVER_TIMEOUT: Duration = Duration::from_secs(10);

/// Other enrolments of an identity's name. A change of its groups does not reach their hosts, and
/// neither does its destroy.
pub(super) struct Namesakes {
    /// The IDs that the state has. One of them may be what a new identity replaces.
    managed: Mutex<HashSet<String>>,
    /// The origins that did not answer, so that no other plan waits for them again.
    unreachable: Mutex<HashSet<String>>,
    notes: Arc<Notes>,
}

impl Namesakes {
    pub(super) fn new(notes: &Arc<Notes>) -> Self {
        Self {
            managed: Mutex::default(),
            unreachable: Mutex::default(),
            notes: Arc::clone(notes),
        }
    }

    pub(super) fn add_managed(&self, id: &str) {
        self.managed.lock().insert(id.to_owned());
    }

    /// A failure is left for the invitation itself to report.
    pub(super) async fn warn_at_create(
        &self,
        place: &ConnectedPlace,
        state: &IdentityModel,
        diagnostics: &Diagnostics,
    ) {
        if !state.name.is_known() || self.unreachable.lock().contains(&place.origin) {
            return;
        }
        let Ok(Ok(mut others)) =
            timeout(SERVER_TIMEOUT, enrolments_named(place, state.name())).await
        else {
            self.unreachable.lock().insert(place.origin.clone());
            return;
        };
        others.retain(|other| other.has_live_host() && !self.is_superseded(place, &other.id));
        warn_of_namesakes(&others, diagnostics);
    }

    /// Under `create_before_destroy`, the apply plans the new identity again without loading the old
    /// one. So the first plan leaves a note.
    fn is_superseded(&self, place: &ConnectedPlace, id: &str) -> bool {
        let url = place.origin.clone() + &routes::member(routes::IDENTITIES, id);
        if self.managed.lock().contains(id) {
            self.notes.leave(&url, Note::Superseded);
            return true;
        }
        !self.notes.take(&url, |_| true).is_empty()
    }
}

pub(super) async fn refresh(
    place: &ConnectedPlace,
    prior: Object<IdentityModel>,
    diagnostics: &Diagnostics,
) -> Result<Object<IdentityModel>> {
    let mut private = Issued::decode(&prior.private)?;
    let mut others = enrolments_named(place, prior.state.name()).await?;
    let own = others.iter().position(|it| it.id == prior.state.id());
    let found = match own {
        Some(index) => Some(others.remove(index)),
        // This tells a record that is missing from one that we may not see.
        None => look_up(place, &prior.state).await?,
    };
    let Some(found) = found else {
        diagnostics.add(not_known(place, &prior.state).into_warning());
        return Ok(prior);
    };

    let mut state = prior.state;
    state.enrolled = Attr::Known(found.enrolled);
    state.expires = Attr::Known(found.expires);
    // The server may have moved to another address.
    private.server = Some(place.origin.clone());
    private.revoked |= found.revoked;

    // A server that was restored from a backup may have forgotten the key, but the host has not.
    match (state.recipient.known(), found.recipient) {
        _ if private.revoked => state.recipient = Attr::Null,
        (None, Some(first)) => state.recipient = Attr::Known(first),
        (Some(first), Some(other)) if *first != other => diagnostics.add(other_key(&state)),
        _ => {}
    }

    if let Some(reason) = found.ended {
        diagnostics.add(Diagnostic::warning(
            format!("the identity of {} has ended: {reason}", state.name()),
            "Nothing is planned for it. To invite the host again, apply with -replace and this \
             resource's address, and give the host the new invitation.",
        ));
    } else if private.revoked {
        diagnostics.add(revocation_undone(&state));
    } else {
        if private.imported && !found.enrolled {
            diagnostics.add(Diagnostic::warning(
                format!(
                    "{} has not enrolled, and its invitation is lost",
                    state.name()
                ),
                "Unless the host has its invitation already, apply with -replace and this \
                 resource's address.",
            ));
        }
        state.set_groups(&found.groups);
    }
    warn_of_namesakes(&others, diagnostics);
    Ok(Object {
        state,
        private: private.encode(),
    })
}

/// Returns `None` if the server does not know the identity.
pub(super) async fn look_up(
    place: &ConnectedPlace,
    state: &IdentityModel,
) -> Result<Option<Identity>> {
    let action = format!("look up {} on", state.name());
    let api = place.api().map_err(place.cannot(&action))?;
    let found = api.identity(state.id()).await;
    found.map_err(place.cannot(&action))
}

pub(super) fn not_known(place: &ConnectedPlace, state: &IdentityModel) -> Diagnostic {
    let name = state.name();
    Diagnostic::error(
        format!("{} does not know the identity of {name}", place.origin),
        "If the server was restored from a backup, an enrolled host still works, and is known \
         again after its next request. Otherwise, check that the provider points at the right \
         server. To invite the host again, apply with -replace and this resource's address.",
    )
}

/// `id` is a host's name or an enrolment's ID. A server's URL may come before it.
pub(super) async fn import(endpoints: &Endpoints, id: &str) -> Result<Object<IdentityModel>> {
    let mut state = IdentityModel::default();
    let mut wanted = id;
    if let Some((server, last)) = id.rsplit_once('/')
        && server.contains("://")
    {
        (_, state.endpoint, _) = location::import(endpoints, id)?;
        wanted = last.split('#').next().unwrap_or(last);
    }
    check_name(wanted).map_err(|reason| {
        let detail = format!("Give the host's name, or the ID of its enrolment. {reason}");
        Diagnostic::error("cannot import from that id", detail)
    })?;

    let place = endpoints.place(&state.location())?;
    let found = find(&place, wanted).await?;
    state.set_groups(&found.groups);
    state.name = Attr::Known(found.name);
    state.id = Attr::Known(found.id);
    // The server keeps only a hash of the token. Null would break the functions that are given it.
    state.invitation = Attr::Known(String::new());
    let private = Issued {
        imported: true,
        ..Issued::by(&place)
    };
    Ok(Object {
        state,
        private: private.encode(),
    })
}

/// A replacement would revoke the host, only because the import or the configuration has a typo.
pub(super) fn check_is_same_host(
    endpoints: &Endpoints,
    imported: &IdentityModel,
    private: &Issued,
    state: &IdentityModel,
) -> Result<()> {
    let place = endpoints.find(&state.location())?;
    let other = if state.name.is_known() && state.name != imported.name {
        format!("the host {}", state.name())
    } else if let Some(place) = place
        && (state.location().has_own_endpoint() || imported.location().has_own_endpoint())
        && private.server.as_ref() != Some(&place.origin)
    {
        format!("the server {}", place.origin)
    } else {
        return Ok(());
    };
    let name = imported.name();
    Err(Diagnostic::error(
        format!("{name} was imported, but the configuration names {other}"),
        format!(
            "Going on would revoke {name}. Correct the configuration or the import's id; \
             `terraform state rm` undoes an import. If you mean it, first run `davkeep cert revoke \
             {name}`."
        ),
    )
    .with_way_to_destroy())
}

/// The enrolments of a name that the provider may manage, oldest first.
async fn enrolments_named(place: &ConnectedPlace, name: &str) -> Result<Vec<Identity>> {
    let action = format!("look up {name} on");
    let api = place.api().map_err(place.cannot(&action))?;
    let found = api.identities_named(name).await;
    found.map_err(place.cannot(&action))
}

fn warn_of_namesakes(others: &[Identity], diagnostics: &Diagnostics) {
    for Identity { name, id, .. } in others.iter().filter(|other| other.has_live_host()) {
        diagnostics.add(Diagnostic::warning(
            format!("{name} is already enrolled, with another identity than this one"),
            format!(
                "This resource's groups and its destroy do not reach that host. If the state was \
                 lost, import it with the id {id}, after `terraform state rm` if this resource \
                 exists. If that host is gone, run `davkeep cert revoke --serial {id}`."
            ),
        ));
    }
}

fn other_key(state: &IdentityModel) -> Diagnostic {
    Diagnostic::warning(
        format!("the server names another recipient for {}", state.name()),
        "Secrets stay sealed to the host's first key. Someone who controls the server, or has the \
         host's certificate, may have chosen the other. To give the host a new key, apply with \
         -replace and this resource's address, and give it the new invitation.",
    )
}

fn revocation_undone(state: &IdentityModel) -> Diagnostic {
    let name = state.name();
    Diagnostic::warning(
        format!("{name} was revoked, and the server lets it in again"),
        format!(
            "That happens after a restore from a backup. Nothing is sealed to it. Run `davkeep cert \
             revoke {name}` again, or apply with -replace and this resource's address."
        ),
    )
}

async fn find(place: &ConnectedPlace, wanted: &str) -> Result<Identity> {
    let mut named = enrolments_named(place, wanted).await?;
    // Spare invitations and ended enrolments count only if there is nothing better.
    let rank = |it: &Identity| (it.ended.is_none(), !it.revoked, it.enrolled);
    let best = named.iter().map(rank).max();
    named.retain(|it| Some(rank(it)) == best);
    if named.len() > 1 && named[0].ended.is_none() {
        return Err(ambiguous(wanted, &named));
    }
    if let Some(newest) = named.pop() {
        return Ok(newest);
    }

    let action = format!("look up {wanted} on");
    let api = place.api().map_err(place.cannot(&action))?;
    let by_id = api.identity(wanted).await.map_err(place.cannot(&action))?;
    by_id.ok_or_else(|| {
        Diagnostic::error(
            format!(
                "{} has no identity {wanted} that this client may manage",
                place.origin
            ),
            "An [[issuer]] rule must cover the host's name and its groups. If the server was \
             restored from a backup, it knows a newer host again after that host's next request, \
             such as `davkeep renew`.",
        )
    })
}

fn ambiguous(name: &str, candidates: &[Identity]) -> Diagnostic {
    let mut detail = "Import one by its ID, which a host has as `enrolment` in its identity.json. \
                      End the others with `davkeep cert revoke --serial ID`. The oldest is first:"
        .to_owned();
    for it in candidates {
        detail += &format!("\n  {}, by {}, until {}", it.id, it.creator, it.expires);
    }
    Diagnostic::error(format!("several enrolments have the name {name}"), detail)
}
