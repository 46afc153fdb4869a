//! Keeps an apply from sealing to a host that was revoked after the last refresh.

use std::collections::HashMap;

use davkeep_client::identities::Identity;
use tokio::sync::Mutex;

use super::model::FileModel;
use super::{lockout, recipients};
use crate::endpoint::ConnectedPlace;
use crate::framework::{Attr, Diagnostic, Model, Result};

/// The revoked hosts of each server, which is asked once in a run.
#[derive(Default)]
pub(super) struct RevokedKeys(Mutex<HashMap<String, Vec<Identity>>>);

impl RevokedKeys {
    pub(super) async fn check(&self, place: &ConnectedPlace, planned: &FileModel) -> Result<()> {
        let Attr::Known(wanted) = recipients::of(planned) else {
            return Ok(());
        };
        let mut by_origin = self.0.lock().await;
        if !by_origin.contains_key(&place.origin) {
            let revoked = revoked_hosts(lockout::identities(place).await?);
            by_origin.insert(place.origin.clone(), revoked);
        }
        let is_wanted =
            |host: &&Identity| lockout::is_among(host.revoked_recipient.as_deref(), &wanted);
        let Some(host) = by_origin[&place.origin].iter().find(is_wanted) else {
            return Ok(());
        };
        let error = Diagnostic::error(
            format!(
                "cannot seal {} to {}: that host is revoked",
                place.url, host.name
            ),
            "Plan again, with a refresh. If the configuration spells that key out, remove it.",
        );
        Err(error.at(FileModel::names().recipients))
    }
}

/// A host that an agent of 0.1 enrolled again has kept its key, which is thus in use.
fn revoked_hosts(all: Vec<Identity>) -> Vec<Identity> {
    let in_use: Vec<String> = all.iter().filter_map(|it| it.recipient.clone()).collect();
    let is_given_up = |host: &Identity| {
        let key = host.revoked_recipient.as_ref();
        key.is_some_and(|key| !in_use.contains(key))
    };
    all.into_iter().filter(is_given_up).collect()
}
