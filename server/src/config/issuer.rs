use std::collections::BTreeSet;

use serde::Deserialize;
use wildmatch::WildMatch;

use super::who::Who;

/// An `[[issuer]]` rule: someone besides `admin` who may invite and revoke hosts.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Issuer {
    pub(crate) who: Who,
    names: NamePattern,
    /// The groups that its hosts may be in.
    #[serde(default)]
    pub(crate) groups: BTreeSet<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct NamePattern(WildMatch);

impl Issuer {
    pub(crate) fn covers(&self, name: &str) -> bool {
        self.names.0.matches(name)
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
