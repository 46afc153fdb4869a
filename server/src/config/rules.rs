//! Who may do what: the `[[allow]]` and `[[issuer]]` rules, and `[groups]`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use davkeep_client::network::Mac;
use serde::Deserialize;
use wildmatch::WildMatch;

use super::sections::check_no_stray_space;
use crate::store::StorePath;

/// In a rule's path, this stands for the caller's name.
const NAME: &str = "{name}";
/// The realm of the built-in CA.
pub(crate) const CERT: &str = "cert";
/// The realm of passwords.
pub(crate) const USER: &str = "user";
/// It names a group in place of a realm, unless an outside CA has this name.
pub(super) const GROUP: &str = "group";

/// All rules, by whom they are for. Clones share them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Vec<Rule>")]
pub(crate) struct Rules {
    by_who: Arc<HashMap<Who, Vec<Rule>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum Access {
    Read,
    Write,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    who: Who,
    path: PathTemplate,
    access: Access,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct PathTemplate(String);

impl Rules {
    pub(super) fn whos(&self) -> impl Iterator<Item = &Who> {
        self.by_who.keys()
    }

    /// The paths that the rules for any of `whos` open to the caller `name`.
    pub(crate) fn grants(&self, whos: &[Who], name: &str) -> Vec<(StorePath, Access)> {
        let mut grants = Vec::new();
        for who in whos {
            for rule in self.by_who.get(who).into_iter().flatten() {
                if let Some(path) = rule.path.fill(name) {
                    grants.push((path, rule.access));
                }
            }
        }
        grants
    }
}

impl PathTemplate {
    /// Returns `None` if the name is not fit for a path. An outside CA can put anything into one.
    fn fill(&self, name: &str) -> Option<StorePath> {
        if self.0.contains(NAME) && !davkeep_certs::is_valid_name(name) {
            return None;
        }
        StorePath::from_text(&self.0.replace(NAME, name)).ok()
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
        }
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

impl TryFrom<String> for PathTemplate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let filled = text.replace(NAME, "x");
        if !text.starts_with('/') || filled.contains(['{', '}', '*']) {
            return Err(format!(
                "{text:?} must start with a slash, and its only pattern is {NAME}; \
                 a folder covers all below it"
            ));
        }
        check_no_stray_space(&text)?;
        StorePath::from_text(&filled).map_err(|error| error.to_string())?;
        Ok(Self(text))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Who {
    pub(super) realm: String,
    /// `None` for everyone in the realm.
    name: Option<String>,
}

impl Who {
    /// The two ways in which a rule can name a caller or a group: with `*`, and by its name.
    pub(super) fn all_for(realm: &str, name: &str) -> [Self; 2] {
        [None, Some(name.to_owned())].map(|name| Self {
            realm: realm.to_owned(),
            name,
        })
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }
}

impl TryFrom<String> for Who {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let malformed = || {
            format!(
                "{text:?} names nobody: write \"cert:NAME\", \"user:NAME\", \"group:NAME\" or \
                 \"CA-NAME:NAME\", with * alone for any name"
            )
        };
        let (realm, name) = text.split_once(':').ok_or_else(malformed)?;
        let realm = realm.to_owned();
        if name == "*" {
            return Ok(Self { realm, name: None });
        }
        if name.is_empty() || name.contains('*') || name != name.trim() {
            return Err(malformed());
        }
        if realm == CERT && !davkeep_certs::is_valid_name(name) {
            return Err(format!(
                "{text:?} can never match: the names of our certificates have only a-z, 0-9 \
                 and . _ @ -"
            ));
        }
        Ok(Self {
            realm,
            name: Some(name.to_owned()),
        })
    }
}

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

/// An `[[issuer]]` rule: someone besides `admin` who may invite and revoke hosts, or boot them.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Issuer {
    pub(crate) who: Who,
    names: Option<NamePattern>,
    macs: Option<MacPattern>,
    /// The groups that its hosts may be in.
    #[serde(default)]
    pub(crate) groups: BTreeSet<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct NamePattern(WildMatch);

/// It is kept as digits and wildcards alone, in lower case.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct MacPattern(WildMatch);

impl Issuer {
    pub(crate) fn covers(&self, name: &str) -> bool {
        self.names.iter().any(|pattern| pattern.0.matches(name))
    }

    pub(crate) fn covers_mac(&self, mac: Mac) -> bool {
        let digits = mac.to_string().replace(':', "");
        self.macs.iter().any(|pattern| pattern.0.matches(&digits))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.names.is_none() && self.macs.is_none()
    }
}

impl TryFrom<String> for NamePattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if !davkeep_certs::is_valid_name(&text.replace(['*', '?'], "x")) {
            return Err(format!(
                "{text:?} can never match: a host's name has only a-z, 0-9 and . _ @ -, and the \
                 only patterns are * and ?"
            ));
        }
        Ok(Self(WildMatch::new(&text)))
    }
}

impl TryFrom<String> for MacPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let pattern = text.replace([':', '-', '.'], "").to_ascii_lowercase();
        let digits = pattern.replace('*', "").replace('?', "0");
        let has_right_length = digits.len() == 12 || (digits.len() < 12 && pattern.contains('*'));
        if !has_right_length || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(format!(
                "{text:?} can never match: a MAC has twelve hex digits, and the only patterns are * \
                 and ?, as in 52:54:00:*"
            ));
        }
        Ok(Self(WildMatch::new(&pattern)))
    }
}
