//! The `[[allow]]` rules.

use serde::Deserialize;

use super::{CERT, Caller};
use crate::reply::Refusal;
use crate::store::StorePath;

const NAME: &str = "{name}";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rule {
    who: Who,
    path: Template,
    access: Access,
}

#[derive(Clone, Debug, Deserialize)]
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
    grants: Vec<(StorePath, Access)>,
}

impl Rule {
    pub(crate) fn realm(&self) -> &str {
        &self.who.realm
    }

    fn grant(&self, caller: &Caller) -> Option<(StorePath, Access)> {
        let applies = self.who.realm == caller.realm
            && self.who.name.as_ref().is_none_or(|name| *name == caller.name)
            && (!self.path.0.contains(NAME) || davkeep_certs::is_valid_name(&caller.name));
        Some((StorePath::from_text(&self.path.0.replace(NAME, &caller.name)).ok().filter(|_| applies)?, self.access))
    }
}

impl Rights {
    pub(crate) fn of(caller: Caller, rules: &[Rule]) -> Self {
        let everything = caller.is_admin().then(|| (StorePath::default(), Access::Write));
        Self {
            grants: everything.into_iter().chain(rules.iter().filter_map(|rule| rule.grant(&caller))).collect(),
            caller,
        }
    }

    pub(crate) fn may_read(&self, path: &StorePath) -> bool {
        self.grants.iter().any(|(granted, _)| granted.contains(path))
    }

    pub(crate) fn may_write(&self, path: &StorePath) -> bool {
        self.grants.iter().any(|(granted, access)| *access == Access::Write && granted.contains(path))
    }

    /// Whether a listing shows it: it is readable, or a folder on the way to something that is.
    pub(crate) fn may_see(&self, path: &StorePath, is_folder: bool) -> bool {
        self.may_read(path) || (is_folder && self.grants.iter().any(|(granted, _)| path.contains(granted)))
    }

    /// Whether it is a folder on the way to something writable, which the caller may then create.
    pub(crate) fn leads_to_writable(&self, path: &StorePath) -> bool {
        self.grants.iter().any(|(granted, access)| *access == Access::Write && path.contains(granted))
    }

    pub(crate) fn require_read(&self, path: &StorePath) -> Result<(), Refusal> {
        if self.may_read(path) { Ok(()) } else { Err(self.refusal("read")) }
    }

    pub(crate) fn require_write(&self, path: &StorePath) -> Result<(), Refusal> {
        if self.may_write(path) { Ok(()) } else { Err(self.refusal("write")) }
    }

    pub(crate) fn refusal(&self, verb: &str) -> Refusal {
        Refusal::forbidden(format!("this client is known as {}, and no rule lets it {verb} there", self.caller))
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
        Ok(Self { realm: realm.to_owned(), name: name.map(str::to_owned) })
    }
}

impl TryFrom<String> for Access {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "read" => Ok(Self::Read),
            "write" => Ok(Self::Write),
            _ => Err(format!("{text:?} is no kind of access; expected `read` or `write`")),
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
        Rule { who: who.to_owned().try_into().unwrap(), path: path.to_owned().try_into().unwrap(), access }
    }

    fn rights(realm: &str, name: &str, rules: &[Rule]) -> Rights {
        Rights::of(Caller { realm: realm.to_owned(), name: name.to_owned() }, rules)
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
