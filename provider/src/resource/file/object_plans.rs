//! Keeps the delete of one stored object from removing the file of another.
//!
//! If an apply fails in the middle of a `create_before_destroy`, the state holds two objects for
//! one URL, and the next apply deletes the old one. If their content is equal, nothing on the host
//! tells them apart.
//!
//! So the object that is kept plans an update. Terraform starts that update before the delete, and
//! the delete then sees here that the file is still wanted. The kept object may be planned before
//! the old one is loaded. In that case the old one's refresh marks it as `shared` instead.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::watch;

use super::model::FileModel;

/// The wait needs a limit, because Terraform never plans some objects, such as a tainted one.
const MAX_WAIT: Duration = Duration::from_secs(10);

/// What the plan does with a stored object.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ObjectPlan {
    Pending,
    Keep,
    Delete,
}

/// By URL, and then by `revision`.
type Table = HashMap<String, HashMap<String, ObjectPlan>>;

/// The plan for each stored object that Terraform has shown to this process.
#[derive(Default)]
pub(super) struct ObjectPlans(watch::Sender<Table>);

impl ObjectPlans {
    pub(super) fn set(&self, state: &FileModel, plan: ObjectPlan) {
        if let Some(url) = state.url.known()
            && let Some(revision) = state.revision.known()
        {
            self.0.send_modify(|table| {
                let objects = table.entry(url.clone()).or_default();
                objects.insert(revision.clone(), plan);
            });
        }
    }

    /// Waits until the other known objects for the same URL are planned.
    pub(super) async fn wait_for_others(&self, state: &FileModel) {
        let mut changes = self.0.subscribe();
        let all_planned = changes.wait_for(|table| !has_another(table, state, ObjectPlan::Pending));
        drop(tokio::time::timeout(MAX_WAIT, all_planned).await);
    }

    pub(super) fn another_is_deleted(&self, state: &FileModel) -> bool {
        has_another(&self.0.borrow(), state, ObjectPlan::Delete)
    }

    pub(super) fn another_is_kept(&self, state: &FileModel) -> bool {
        has_another(&self.0.borrow(), state, ObjectPlan::Keep)
    }
}

/// Whether another object for the same URL has the `wanted` plan.
fn has_another(table: &Table, state: &FileModel, wanted: ObjectPlan) -> bool {
    let Some(objects) = state.url.known().and_then(|url| table.get(url)) else {
        return false;
    };
    objects
        .iter()
        .any(|(revision, plan)| *plan == wanted && state.revision.known() != Some(revision))
}
