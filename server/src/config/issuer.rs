use std::collections::BTreeSet;

use davkeep_client::network::Mac;
use serde::Deserialize;
use wildmatch::WildMatch;

use super::who::Who;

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
