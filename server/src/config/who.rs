//! Whom a rule is for.

use serde::Deserialize;

/// The realm of the built-in CA.
pub(crate) const CERT: &str = "cert";
/// The realm of passwords.
pub(crate) const USER: &str = "user";
/// It names a group in place of a realm, unless an outside CA has this name.
pub(super) const GROUP: &str = "group";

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
