//! The `[boot]` section.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::paths::Paths;

/// `[boot]`: what machines without a certificate may fetch.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Boot {
    pub(crate) public: Paths,
    /// Where to listen for plain HTTP. Only the public folders are served there.
    pub(crate) http_listen: Option<String>,
    #[serde(deserialize_with = "super::values::some_duration")]
    pub(crate) max_link_ttl: Option<Duration>,
    /// The CA that signed the operator's or the ACME certificate. It is needed if machines do not
    /// trust that CA already.
    pub(crate) pointer_ca: Option<PathBuf>,
}
