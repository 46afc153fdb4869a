//! The groups that callers have been in since the server started. A host removes at once what it
//! has lost by leaving one. A restore or a wrong rule is never on this record.

use std::collections::{BTreeSet, HashMap, VecDeque};

use parking_lot::Mutex;

use super::rights::Caller;
use crate::config::Groups;

const MAX_CONFIGURATIONS: usize = 16;

#[derive(Default)]
pub(crate) struct FormerGroups {
    by_enrolment: Mutex<HashMap<String, BTreeSet<String>>>,
    configured: Mutex<VecDeque<Groups>>,
}

impl FormerGroups {
    /// Call it before the enrolment's groups change.
    pub(crate) fn add_of_enrolment(&self, id: &str, groups: &BTreeSet<String>) {
        let mut by_enrolment = self.by_enrolment.lock();
        by_enrolment
            .entry(id.to_owned())
            .or_default()
            .extend(groups.iter().cloned());
    }

    /// Call it before a reload replaces `[groups]`.
    pub(crate) fn add_configured(&self, groups: &Groups) {
        let mut configured = self.configured.lock();
        configured.push_front(groups.clone());
        configured.truncate(MAX_CONFIGURATIONS);
    }

    pub(crate) fn of(&self, caller: &Caller, enrolment: Option<&str>) -> BTreeSet<String> {
        let by_enrolment = self.by_enrolment.lock();
        let mut groups = enrolment
            .and_then(|id| by_enrolment.get(id))
            .cloned()
            .unwrap_or_default();
        for configured in self.configured.lock().iter() {
            groups.extend(configured.of(&caller.realm, &caller.name));
        }
        groups
    }
}
