//! Brings the state up to date with the server's record.

use davkeep_client::identities::Identity;

use super::model::IdentityModel;
use super::namesakes;
use crate::endpoint::ConnectedPlace;
use crate::framework::{Attr, Diagnostic, Diagnostics, Object, Result};
use crate::resource::issued::Issued;

pub(super) async fn refresh(
    place: &ConnectedPlace,
    prior: Object<IdentityModel>,
    diagnostics: &Diagnostics,
) -> Result<Object<IdentityModel>> {
    let mut private = Issued::decode(&prior.private)?;
    let mut others = namesakes::enrolments_named(place, prior.state.name()).await?;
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
    namesakes::warn_of_namesakes(&others, diagnostics);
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
