//! Takes over an enrolment that the server has. Its host notices nothing.

use davkeep_client::identities::Identity;

use super::model::{IdentityModel, check_name};
use super::namesakes;
use crate::endpoint::{ConnectedPlace, Endpoints};
use crate::framework::{Attr, Diagnostic, Object, Result};
use crate::resource::issued::Issued;
use crate::resource::location;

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

async fn find(place: &ConnectedPlace, wanted: &str) -> Result<Identity> {
    let mut named = namesakes::enrolments_named(place, wanted).await?;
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
