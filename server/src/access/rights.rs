//! Callers, and what the rules let each of them do.
//!
//! An issuer holds the invitation, so it can act as any host that it invites. It must gain nothing
//! from that beyond its rule.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use davkeep_certs::ADMIN;
use davkeep_client::network::Mac;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::config::{Access, CERT, Config, Groups, Issuer, Rules};
use crate::store::{PathMap, StorePath};

/// Enough for as many hosts as the default limit on connections.
const CACHE_SIZE: usize = 4096;

/// All that one caller may do.
///
/// It depends on paths alone, so a refusal tells nothing about what is there.
#[derive(Debug)]
pub(crate) struct Rights {
    pub(crate) caller: Caller,
    readable: PathMap<StorePath>,
    writable: PathMap<()>,
    /// The `[[issuer]]` rules that are for this caller.
    pub(super) issuer_rules: Vec<Issuer>,
}

/// No rule allows what the caller asked for.
#[derive(Debug, thiserror::Error)]
#[error("this client is known as {caller}, and no rule lets it {verb} there")]
pub(crate) struct Denied {
    caller: Caller,
    verb: &'static str,
}

/// Works out each caller's rights once. A user with a password authenticates with every request.
#[derive(Debug)]
pub(crate) struct RightsCache {
    rules: Rules,
    pub(super) groups: Groups,
    issuers: Vec<Issuer>,
    by_caller: Mutex<HashMap<Key, Arc<Rights>>>,
}

/// A caller, and the groups of its enrolment.
type Key = (Caller, BTreeSet<String>);

impl Rights {
    /// The login of the local listener may do to files all that `admin` may.
    pub(crate) fn over_all_files(caller: Caller) -> Self {
        let mut rights = Self {
            caller,
            readable: PathMap::default(),
            writable: PathMap::default(),
            issuer_rules: Vec::new(),
        };
        rights.readable.entry(&StorePath::default());
        rights.writable.entry(&StorePath::default());
        rights
    }

    /// The fewest paths that cover all that is readable at and below `path`.
    pub(crate) fn readable_tops(&self, path: &StorePath) -> Vec<StorePath> {
        if self.may_read(path) {
            return vec![path.clone()];
        }
        let is_top = |top: &&StorePath| !top.parent().is_some_and(|above| self.may_read(&above));
        self.readable
            .at_and_below(path)
            .filter(is_top)
            .cloned()
            .collect()
    }

    pub(crate) fn reads_same_as(&self, other: &Self) -> bool {
        self.readable == other.readable
    }

    pub(crate) fn may_read(&self, path: &StorePath) -> bool {
        self.readable.at_and_above(path).next().is_some()
    }

    pub(crate) fn may_write(&self, path: &StorePath) -> bool {
        self.writable.at_and_above(path).next().is_some()
    }

    /// Whether a listing shows it: it is readable, or a folder on the way to something readable.
    pub(crate) fn may_see(&self, path: &StorePath, is_folder: bool) -> bool {
        self.may_read(path) || (is_folder && self.readable.at_and_below(path).next().is_some())
    }

    pub(crate) fn require_read(&self, path: &StorePath) -> Result<(), Denied> {
        self.require(self.may_read(path), "read")
    }

    pub(crate) fn require_write(&self, path: &StorePath) -> Result<(), Denied> {
        self.require(self.may_write(path), "write")
    }

    /// A caller may also create the folders on the way to something writable.
    pub(crate) fn require_create_folder(&self, path: &StorePath) -> Result<(), Denied> {
        let leads_to_writable = self.writable.at_and_below(path).next().is_some();
        self.require(leads_to_writable || self.may_write(path), "write")
    }

    fn require(&self, is_allowed: bool, verb: &'static str) -> Result<(), Denied> {
        if is_allowed {
            return Ok(());
        }
        Err(Denied {
            caller: self.caller.clone(),
            verb,
        })
    }

    /// Whoever gives a MAC a link chooses what that machine runs as root.
    pub(crate) fn require_mac(&self, mac: Mac) -> Result<(), NotPermitted> {
        if self.caller.is_admin() || self.issuer_rules.iter().any(|rule| rule.covers_mac(mac)) {
            return Ok(());
        }
        Err(NotPermitted::Mac(self.caller.clone(), mac))
    }

    pub(crate) fn is_issuer(&self) -> bool {
        self.caller.is_admin() || !self.issuer_rules.is_empty()
    }

    /// Whether the caller may revoke the hosts of this name that it manages.
    pub(crate) fn require_issuer_of(&self, name: &str) -> Result<(), NotPermitted> {
        if name == ADMIN {
            return Err(NotPermitted::Admin);
        }
        if self.caller.is_admin() || self.issuer_rules.iter().any(|rule| rule.covers(name)) {
            return Ok(());
        }
        Err(NotPermitted::Name(self.caller.clone(), name.to_owned()))
    }
}

impl RightsCache {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            rules: config.allow.clone(),
            groups: config.groups.clone(),
            issuers: config.issuer.clone(),
            by_caller: Mutex::default(),
        }
    }

    pub(crate) fn of(&self, caller: Caller) -> Arc<Rights> {
        self.of_host(caller, BTreeSet::new())
    }

    /// `groups` are those of the host's enrolment. `[groups]` can add more.
    pub(crate) fn of_host(&self, caller: Caller, groups: BTreeSet<String>) -> Arc<Rights> {
        let key = (caller, groups);
        if let Some(rights) = self.by_caller.lock().get(&key) {
            return Arc::clone(rights);
        }
        let rights = Arc::new(self.work_out(key.0.clone(), &key.1));
        let mut by_caller = self.by_caller.lock();
        if by_caller.len() >= CACHE_SIZE {
            by_caller.clear();
        }
        by_caller.insert(key, Arc::clone(&rights));
        rights
    }

    /// A host's groups: those of its enrolment, and those of `[groups]`.
    pub(crate) fn groups_of_host(&self, name: &str, own: &BTreeSet<String>) -> BTreeSet<String> {
        &self.groups.of(CERT, name) | own
    }

    fn work_out(&self, caller: Caller, groups: &BTreeSet<String>) -> Rights {
        let whos = self.groups.whos_for(&caller.realm, &caller.name, groups);
        let mut grants = self.rules.grants(&whos, &caller.name);
        if caller.is_admin() {
            grants.push((StorePath::default(), Access::Write));
        }
        let mut readable = PathMap::default();
        let mut writable = PathMap::default();
        for (path, access) in grants {
            *readable.entry(&path) = path.clone();
            if access == Access::Write {
                writable.entry(&path);
            }
        }
        let mut issuer_rules = self.issuers.clone();
        issuer_rules.retain(|rule| whos.contains(&rule.who));
        Rights {
            caller,
            readable,
            writable,
            issuer_rules,
        }
    }

    /// Whether `issuer` may have a host of this name, with these groups in its enrolment.
    pub(crate) fn check_invitation(
        &self,
        issuer: &Rights,
        name: &str,
        groups: &BTreeSet<String>,
    ) -> Result<(), NotPermitted> {
        issuer.require_issuer_of(name)?;
        if issuer.caller.is_admin() {
            return Ok(());
        }
        let all_groups = self.groups_of_host(name, groups);
        let allows = |rule: &Issuer| rule.covers(name) && all_groups.is_subset(&rule.groups);
        if !issuer.issuer_rules.iter().any(allows) {
            let listed = Vec::from_iter(all_groups).join(", ");
            let caller = issuer.caller.clone();
            return Err(NotPermitted::Groups(caller, name.to_owned(), listed));
        }
        let host = self.of_host(Caller::with_certificate(name), groups.clone());
        if !host.issuer_rules.is_empty() {
            return Err(NotPermitted::Issuer(name.to_owned()));
        }
        Ok(())
    }
}

/// Someone who has proved who they are. The same name in two realms means two callers.
///
/// The names of its fields are stored in the state folder.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Caller {
    /// `cert`, `user`, or the name of an outside CA.
    pub(crate) realm: String,
    pub(crate) name: String,
}

impl Caller {
    /// A client of our own CA.
    pub(crate) fn with_certificate(name: &str) -> Self {
        Self {
            realm: CERT.to_owned(),
            name: name.to_owned(),
        }
    }

    pub(crate) fn is_admin(&self) -> bool {
        self.realm == CERT && self.name == davkeep_certs::ADMIN
    }
}

/// An outside CA can put anything into a name, so it is escaped.
impl fmt::Display for Caller {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.realm, self.name.escape_debug())
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum NotPermitted {
    #[error("no host can be called admin")]
    Admin,
    #[error("this client is known as {0}, and no [[issuer]] rule gives it the name {1}")]
    Name(Caller, String),
    #[error(
        "this client is known as {0}, and no [[issuer]] rule lets it have the host {1} in these \
         groups: {2}"
    )]
    Groups(Caller, String, String),
    #[error("{0} would itself be an issuer, so only admin may invite it")]
    Issuer(String),
    #[error("this client is known as {0}, and no [[issuer]] rule has `macs` that match {1}")]
    Mac(Caller, Mac),
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    /// Each rule is whom it is for, its path, and whether it allows writing.
    fn rights(realm: &str, name: &str, rules: &[(String, String, bool)]) -> Arc<Rights> {
        let rules = rules.iter().map(|(who, path, may_write)| {
            let access = if *may_write { "write" } else { "read" };
            json!({ "who": who, "path": path, "access": access })
        });
        let caller = Caller {
            realm: realm.to_owned(),
            name: name.to_owned(),
        };
        let config = json!({ "allow": rules.collect::<Vec<_>>() });
        RightsCache::new(&serde_json::from_value(config).unwrap()).of(caller)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2048,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn no_name_reaches_beyond_its_own_folder(
            name in r"(a|b|A|\.|/|\*|%2f|\{name\}){0,4}",
            path in "(/hosts|/a|/b|/ab){0,3}",
        ) {
            let rule = ("corp:*".to_owned(), "/hosts/{name}".to_owned(), true);
            let rights = rights("corp", &name, &[rule]);
            let is_own = davkeep_certs::is_valid_name(&name)
                && format!("{path}/").starts_with(&format!("/hosts/{name}/"));

            let path = StorePath::from_text(&path).unwrap();
            prop_assert_eq!(rights.may_read(&path), is_own);
            prop_assert_eq!(rights.may_write(&path), is_own);
            prop_assert_eq!(rights.may_see(&path, false), is_own);
        }

        #[test]
        fn a_caller_has_what_its_own_rules_grant_and_no_more(
            rules in prop::collection::vec(
                ("(cert|user):(a|b|\\*)", "(/a|/ab|/b){0,2}/", any::<bool>()),
                0..4,
            ),
            realm in "cert|user",
            name in "a|b|admin",
            path in "(/a|/ab|/b){0,3}/",
        ) {
            let callers = [format!("{realm}:{name}"), format!("{realm}:*")];
            let covering: Vec<bool> = rules
                .iter()
                .filter(|(who, granted, _)| callers.contains(who) && path.starts_with(granted))
                .map(|(.., may_write)| *may_write)
                .collect();
            let is_admin = realm == "cert" && name == "admin";

            let rights = rights(&realm, &name, &rules);
            let path = StorePath::from_text(&path).unwrap();
            prop_assert_eq!(rights.may_read(&path), is_admin || !covering.is_empty());
            prop_assert_eq!(rights.may_write(&path), is_admin || covering.contains(&true));
        }
    }
}
