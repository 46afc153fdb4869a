//! `[groups]`: names for sets of callers.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::Deserialize;

use super::who::{GROUP, Who};

/// Clones share the members.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, Vec<Who>>")]
pub(crate) struct Groups {
    by_member: Arc<HashMap<Who, Vec<String>>>,
}

impl Groups {
    pub(super) fn members(&self) -> impl Iterator<Item = &Who> {
        self.by_member.keys()
    }

    /// The groups that list this caller.
    pub(crate) fn of(&self, realm: &str, name: &str) -> BTreeSet<String> {
        let whos = Who::all_for(realm, name);
        let listed = whos.iter().filter_map(|who| self.by_member.get(who));
        listed.flatten().cloned().collect()
    }

    /// Every `who` that covers a caller. `enrolled_in` has the groups of its enrolment.
    pub(crate) fn whos_for(
        &self,
        realm: &str,
        name: &str,
        enrolled_in: &BTreeSet<String>,
    ) -> Vec<Who> {
        let mut whos = Who::all_for(realm, name).to_vec();
        // A stored link can name a client of a CA that was once called "group". It is no group.
        if realm == GROUP {
            return Vec::new();
        }
        for group in self.of(realm, name).union(enrolled_in) {
            whos.extend(Who::all_for(GROUP, group));
        }
        whos
    }
}

impl TryFrom<BTreeMap<String, Vec<Who>>> for Groups {
    type Error = String;

    fn try_from(groups: BTreeMap<String, Vec<Who>>) -> Result<Self, String> {
        let mut by_member: HashMap<Who, Vec<String>> = HashMap::new();
        for (group, members) in groups {
            check_group_name(&group)?;
            for member in members {
                by_member.entry(member).or_default().push(group.clone());
            }
        }
        Ok(Self {
            by_member: Arc::new(by_member),
        })
    }
}

pub(crate) fn check_group_name(name: &str) -> Result<(), String> {
    davkeep_certs::check_name(name).map_err(|error| format!("the group {error}"))
}
