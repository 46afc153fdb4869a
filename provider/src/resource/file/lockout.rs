//! Checks a file's recipients against the server's hosts. An apply after an import, or with an old
//! state, must not lock a host out. Nor may it seal to one that was revoked since the refresh.

use std::collections::HashMap;

use davkeep_client::identities::Identity;
use davkeep_seal::Recipients;
use tokio::sync::Mutex;

use super::model::FileModel;
use super::private_state::PrivateState;
use super::recipients;
use super::sealing::Download;
use crate::endpoint::ConnectedPlace;
use crate::framework::{Attr, Diagnostic, Model, Result};
use crate::resource::difference::Difference;

/// How many hosts an error lists.
const MOST_NAMED: usize = 10;

/// Whether the host's file may have recipients that the state does not know. That is also so if an
/// import was first applied without `recipients`, or if a newer state has sealed the file since.
pub(super) fn is_at_risk(prior: &FileModel, private: &PrivateState, planned: &FileModel) -> bool {
    let keeps_secret = prior.is_pinned() && prior.content_version == planned.content_version;
    let reseals_unknown_file = prior.is_drifted()
        && !planned.adopts()
        && recipients::difference(prior, planned) != Difference::Same;
    let is_unknown = prior.recipients.is_null() || reseals_unknown_file;
    planned.recipients.is_known() && (private.imported || (keeps_secret && is_unknown))
}

/// Fails if sealing the host's file to its planned recipients may lock an enrolled host out.
///
/// State cannot say who the recipients were, and a sealed file shows only how many there are.
pub(super) async fn check(place: &ConnectedPlace, planned: &FileModel) -> Result<()> {
    let Attr::Known(wanted) = recipients::of(planned) else {
        return Ok(());
    };
    let present = match Download::of(place).await? {
        Some(download) if download.is_sealed() => download.count_recipients(),
        _ => return Ok(()),
    };
    let has_fewer = wanted.0.len() < present;
    let has_null = recipients::has_null(planned);
    if !has_fewer && !has_null {
        return Ok(());
    }

    let all = identities(place).await?;
    // New keys can hide a missing one in the count. A second invitation for its name shows it.
    let is_invited_again = |host: &Identity| {
        let mut namesakes = all.iter().filter(|other| other.name == host.name);
        namesakes.any(|other| !other.enrolled && other.ended.is_none())
    };
    let left_out: Vec<&str> = all
        .iter()
        .filter(|host| host.has_live_host() && !is_among(host.recipient.as_deref(), &wanted))
        .filter(|host| has_fewer || is_invited_again(host))
        .map(|host| host.name.as_str())
        .take(MOST_NAMED)
        .collect();

    let cause = if !left_out.is_empty() {
        format!(
            "recipients lacks the key of {}, which may be among them",
            left_out.join(", ")
        )
    } else if has_fewer && has_null && !all.iter().any(|host| host.revoked) {
        // The host may be enrolled on another server, or a restore may have lost its record.
        "recipients has a null member".to_owned()
    } else {
        return Ok(());
    };
    let error = Diagnostic::error(
        format!("sealing {} again may lock an enrolled host out", place.url),
        format!(
            "The file is sealed to {present} keys, and {cause}. Import each host's \
             remotefs_identity too, and apply once with the recipients that the file has. After a \
             restore of the server, first let the hosts connect. To drop a recipient now, such as \
             a revoked host, write a new secret with -replace and this resource's address."
        ),
    );
    Err(error.at(FileModel::names().recipients))
}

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
            let revoked = revoked_hosts(identities(place).await?);
            by_origin.insert(place.origin.clone(), revoked);
        }
        let is_wanted = |host: &&Identity| is_among(host.revoked_recipient.as_deref(), &wanted);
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

/// There are none on another server than davkeep.
async fn identities(place: &ConnectedPlace) -> Result<Vec<Identity>> {
    let Ok(api) = place.api() else {
        return Ok(Vec::new());
    };
    match api.identities().await {
        Err(error) if !error.is_temporary() => Ok(Vec::new()),
        listed => listed.map_err(place.cannot("list the hosts of")),
    }
}

/// `key` is a host's, as the server spells it.
fn is_among(key: Option<&str>, recipients: &Recipients) -> bool {
    let key = key.and_then(|text| text.parse().ok());
    key.is_some_and(|key| recipients.0.contains(&key))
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
