//! The `[[allow]]` rules.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;

use crate::store::StorePath;

/// The realm of the built-in CA.
pub(crate) const CERT: &str = "cert";
/// The realm of passwords.
pub(crate) const USER: &str = "user";
/// In a rule's path, this stands for the caller's name.
const NAME: &str = "{name}";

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

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
struct Who {
    realm: String,
    /// This is `None` for everyone in the realm.
    name: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct PathTemplate(String);

impl Rules {
    pub(super) fn realms(&self) -> impl Iterator<Item = &str> {
        self.by_who.keys().map(|who| who.realm.as_str())
    }

    /// The paths that the rules open to one caller.
    pub(crate) fn grants(&self, realm: &str, name: &str) -> Vec<(StorePath, Access)> {
        let everyone = Who {
            realm: realm.to_owned(),
            name: None,
        };
        let this_caller = Who {
            realm: realm.to_owned(),
            name: Some(name.to_owned()),
        };
        let mut grants = Vec::new();
        for who in [everyone, this_caller] {
            for rule in self.by_who.get(&who).into_iter().flatten() {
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

impl TryFrom<String> for Who {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let malformed = || {
            format!(
                "{text:?} names nobody: write \"cert:NAME\", \"user:NAME\" or \"CA-NAME:NAME\", \
                 with * alone for any name"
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
        StorePath::from_text(&filled).map_err(|error| error.to_string())?;
        Ok(Self(text))
    }
}
