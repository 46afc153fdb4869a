//! Other enrolments of an identity's name. A change of its groups does not reach their hosts, and
//! neither does its destroy.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use davkeep_client::identities::Identity;
use davkeep_client::routes;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::model::IdentityModel;
use crate::endpoint::ConnectedPlace;
use crate::framework::{Diagnostic, Diagnostics, Result};
use crate::resource::notes::{Note, Notes};

/// How long a plan waits for the server. It is short, because the apply may be what starts it.
const SERVER_TIMEOUT: Duration = Duration::from_secs(10);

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

/// The enrolments of a name that the provider may manage, oldest first.
pub(super) async fn enrolments_named(place: &ConnectedPlace, name: &str) -> Result<Vec<Identity>> {
    let action = format!("look up {name} on");
    let api = place.api().map_err(place.cannot(&action))?;
    let found = api.identities_named(name).await;
    found.map_err(place.cannot(&action))
}

pub(super) fn warn_of_namesakes(others: &[Identity], diagnostics: &Diagnostics) {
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
