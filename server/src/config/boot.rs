//! The `[boot]` section.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use crate::store::StorePath;

/// `[boot]`: what machines without a certificate may fetch.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Boot {
    pub(crate) public: Vec<PublicFolder>,
    /// Where to listen for plain HTTP. Only the public folders are served there.
    pub(crate) http_listen: Option<String>,
    #[serde(deserialize_with = "super::values::some_duration")]
    pub(crate) max_link_ttl: Option<Duration>,
    /// The CA that signed the operator's or the ACME certificate. It is needed if machines do not
    /// trust that CA already.
    pub(crate) pointer_ca: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct PublicFolder(pub(crate) StorePath);

impl TryFrom<String> for PublicFolder {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // An empty string, as from a template that went wrong, would make everything public.
        if !text.starts_with('/') || text.contains(['*', '{']) {
            return Err(format!(
                "{text:?} must start with a slash, and takes no patterns"
            ));
        }
        StorePath::from_text(&text)
            .map(Self)
            .map_err(|error| error.to_string())
    }
}
