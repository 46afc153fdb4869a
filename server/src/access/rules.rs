//! The `[[allow]]` rules.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use serde::Deserialize;

use super::{CERT, Caller};
use crate::http::reply::Refusal;
use crate::store::{PathMap, StorePath};

const NAME: &str = "{name}";
const MOST_REMEMBERED: usize = 1024;

/// All rules, by whom they are for. Clones share them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Vec<Rule>")]
pub(crate) struct Rules {
    by_who: Arc<HashMap<Who, Vec<Rule>>>,
    /// A password is shown with each request, and its rights must not be worked out each time.
    remembered: Arc<Mutex<HashMap<Caller, Arc<Rights>>>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    who: Who,
    path: Template,
    access: Access,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
struct Who {
    realm: String,
    /// `None` for everyone in the realm.
    name: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Template(String);

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Deserialize)]
#[serde(try_from = "String")]
enum Access {
    Read,
    Write,
}

/// All that one caller may do. It depends on paths alone, so a refusal tells nothing about what is there.
#[derive(Debug)]
pub(crate) struct Rights {
    pub(crate) caller: Caller,
    readable: PathMap<()>,
    writable: PathMap<()>,
}

impl Rules {
    pub(crate) fn realms(&self) -> impl Iterator<Item = &str> {
        self.by_who.keys().map(|who| who.realm.as_str())
    }

    pub(crate) fn rights(&self, caller: Caller) -> Arc<Rights> {
        let remembered = || {
            self.remembered
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        if let Some(rights) = remembered().get(&caller) {
            return Arc::clone(rights);
        }
        let rights = Arc::new(self.work_out(caller.clone()));
        let mut remembered = remembered();
        if remembered.len() >= MOST_REMEMBERED {
            remembered.clear();
        }
        remembered.insert(caller, Arc::clone(&rights));
        rights
    }

    fn work_out(&self, caller: Caller) -> Rights {
        let everything = caller
            .is_admin()
            .then(|| (StorePath::default(), Access::Write));
        let whos = [None, Some(caller.name.clone())].map(|name| Who {
            realm: caller.realm.clone(),
            name,
        });
        let rules = whos.iter().filter_map(|who| self.by_who.get(who)).flatten();

        let mut readable = PathMap::default();
        let mut writable = PathMap::default();
        for (path, access) in rules
            .filter_map(|rule| rule.grant(&caller.name))
            .chain(everything)
        {
            readable.entry(&path);
            if access == Access::Write {
                writable.entry(&path);
            }
        }
        Rights {
            caller,
            readable,
            writable,
        }
    }
}

impl From<Vec<Rule>> for Rules {
    fn from(rules: Vec<Rule>) -> Self {
        let mut by_who: HashMap<Who, Vec<Rule>> = HashMap::new();
        for rule in rules {
            by_who.entry(rule.who.clone()).or_default().push(rule);
        }
        Self {
            by_who: Arc::new(by_who),
            remembered: Arc::default(),
        }
    }
}

impl Rule {
    fn grant(&self, name: &str) -> Option<(StorePath, Access)> {
        if self.path.0.contains(NAME) && !davkeep_certs::is_valid_name(name) {
            return None;
        }
        Some((
            StorePath::from_text(&self.path.0.replace(NAME, name)).ok()?,
            self.access,
        ))
    }
}

impl Rights {
    pub(crate) fn may_read(&self, path: &StorePath) -> bool {
        self.readable.at_and_above(path).next().is_some()
    }

    pub(crate) fn may_write(&self, path: &StorePath) -> bool {
        self.writable.at_and_above(path).next().is_some()
    }

    /// Whether a listing shows it: it is readable, or a folder on the way to something that is.
    pub(crate) fn may_see(&self, path: &StorePath, is_folder: bool) -> bool {
        self.may_read(path) || (is_folder && self.readable.at_and_below(path).next().is_some())
    }

    /// Whether it is a folder on the way to something writable, which the caller may then create.
    pub(crate) fn leads_to_writable(&self, path: &StorePath) -> bool {
        self.writable.at_and_below(path).next().is_some()
    }

    pub(crate) fn require_read(&self, path: &StorePath) -> Result<(), Refusal> {
        if self.may_read(path) {
            Ok(())
        } else {
            Err(self.refusal("read"))
        }
    }

    pub(crate) fn require_write(&self, path: &StorePath) -> Result<(), Refusal> {
        if self.may_write(path) {
            Ok(())
        } else {
            Err(self.refusal("write"))
        }
    }

    pub(crate) fn refusal(&self, verb: &str) -> Refusal {
        Refusal::forbidden(format!(
            "this client is known as {}, and no rule lets it {verb} there",
            self.caller
        ))
    }
}

impl TryFrom<String> for Who {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let malformed = || {
            format!(
                "{text:?} names nobody: write \"cert:NAME\", \"user:NAME\" or \"CA-NAME:NAME\", with * alone for any name"
            )
        };
        let (realm, name) = text.split_once(':').ok_or_else(malformed)?;
        let name = Some(name).filter(|name| *name != "*");
        if name.is_some_and(|name| name.is_empty() || name.contains('*') || name != name.trim()) {
            return Err(malformed());
        }
        if realm == CERT && name.is_some_and(|name| !davkeep_certs::is_valid_name(name)) {
            return Err(format!(
                "{text:?} can never match: the names of our certificates have only a-z, 0-9 and . _ @ -"
            ));
        }
        Ok(Self {
            realm: realm.to_owned(),
            name: name.map(str::to_owned),
        })
    }
}

impl TryFrom<String> for Access {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "read" => Ok(Self::Read),
            "write" => Ok(Self::Write),
            _ => Err(format!(
                "{text:?} is no kind of access; expected `read` or `write`"
            )),
        }
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let filled = text.replace(NAME, "x");
        if !text.starts_with('/') || filled.contains(['{', '}', '*']) {
            return Err(format!(
                "{text:?} must start with a slash, and its only pattern is {NAME}; a folder covers all below it"
            ));
        }
        StorePath::from_text(&filled).map_err(|error| error.to_string())?;
        Ok(Self(text))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn rule(who: &str, path: &str, access: Access) -> Rule {
        Rule {
            who: who.to_owned().try_into().unwrap(),
            path: path.to_owned().try_into().unwrap(),
            access,
        }
    }

    fn rights(realm: &str, name: &str, rules: &[Rule]) -> Arc<Rights> {
        Rules::from(rules.to_vec()).rights(Caller {
            realm: realm.to_owned(),
            name: name.to_owned(),
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2048, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_name_reaches_beyond_its_own_folder(name in r"(a|b|A|\.|/|\*|%2f|\{name\}){0,4}", path in "(/hosts|/a|/b|/ab){0,3}") {
            let rights = rights("corp", &name, &[rule("corp:*", "/hosts/{name}", Access::Write)]);
            let is_own = davkeep_certs::is_valid_name(&name) && format!("{path}/").starts_with(&format!("/hosts/{name}/"));
            let path = StorePath::from_text(&path).unwrap();
            prop_assert_eq!((rights.may_read(&path), rights.may_write(&path), rights.may_see(&path, false)), (is_own, is_own, is_own));
        }

        #[test]
        fn a_caller_has_what_its_own_rules_grant_and_no_more(
            rules in prop::collection::vec(("(cert|user):(a|b|\\*)", "(/a|/ab|/b){0,2}/", any::<bool>()), 0..4),
            (realm, name) in ("cert|user", "a|b|admin"),
            path in "(/a|/ab|/b){0,3}/",
        ) {
            let own = rules.iter().filter(|(who, ..)| *who == format!("{realm}:{name}") || *who == format!("{realm}:*"));
            let covering: Vec<bool> = own.filter(|(_, granted, _)| path.starts_with(granted)).map(|(.., write)| *write).collect();
            let is_admin = realm == "cert" && name == "admin";

            let parsed: Vec<Rule> = rules.iter().map(|(who, path, write)| rule(who, path, if *write { Access::Write } else { Access::Read })).collect();
            let (rights, path) = (rights(&realm, &name, &parsed), StorePath::from_text(&path).unwrap());
            prop_assert_eq!(rights.may_read(&path), is_admin || !covering.is_empty());
            prop_assert_eq!(rights.may_write(&path), is_admin || covering.contains(&true));
        }
    }
}
