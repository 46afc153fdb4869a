//! Keeps the delete of one stored object from taking the file of another.
//!
//! If an apply fails in the middle of a `create_before_destroy`, state holds two objects for one URL, and the next
//! apply deletes the old one. With equal content, nothing on the host tells them apart. So the object that stays plans
//! an update, which Terraform starts before that delete, and the delete then sees that the file is still wanted.
//! If it was planned before we heard of the old one, the old one's refresh marks it as `shared` instead.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::watch;

use crate::framework::Value;

/// Terraform plans some objects never, such as a tainted one.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Unplanned,
    Stays,
    Goes,
}

/// By URL, and then by `revision`.
type Table = HashMap<String, HashMap<String, Fate>>;

#[derive(Default)]
pub(super) struct Fates(watch::Sender<Table>);

impl Fates {
    pub(super) fn set(&self, state: &Value, fate: Fate) {
        if let Some((url, revision)) = state["url"].str().zip(state["revision"].str()) {
            self.0.send_modify(|table| {
                _ = table
                    .entry(url.to_owned())
                    .or_default()
                    .insert(revision.to_owned(), fate)
            });
        }
    }

    /// Waits for the plans of the other objects for the same URL that we have heard of.
    pub(super) async fn settle(&self, state: &Value) -> &Self {
        let mut changes = self.0.subscribe();
        let all_planned = changes.wait_for(|table| !has_another(table, state, Fate::Unplanned));
        drop(tokio::time::timeout(LONGEST_WAIT, all_planned).await);
        self
    }

    pub(super) fn another_goes(&self, state: &Value) -> bool {
        has_another(&self.0.borrow(), state, Fate::Goes)
    }

    pub(super) fn another_stays(&self, state: &Value) -> bool {
        has_another(&self.0.borrow(), state, Fate::Stays)
    }
}

fn has_another(table: &Table, state: &Value, wanted: Fate) -> bool {
    let mut objects = state["url"]
        .str()
        .and_then(|url| table.get(url))
        .into_iter()
        .flatten();
    objects.any(|(revision, fate)| *fate == wanted && state["revision"].str() != Some(revision))
}
