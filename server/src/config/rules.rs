//! The `[[allow]]` rules.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;

use super::who::Who;
use crate::store::StorePath;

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
        StorePath::from_text(&filled).map_err(|error| error.to_string())?;
        Ok(Self(text))
    }
}
