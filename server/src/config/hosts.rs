use std::time::Duration;

use serde::Deserialize;

/// `[hosts]`: the settings of enrolled hosts.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Hosts {
    #[serde(deserialize_with = "super::values::duration")]
    pub(crate) certificate_lifetime: Duration,
}

impl Default for Hosts {
    fn default() -> Self {
        Self {
            certificate_lifetime: Duration::from_secs(30 * 86_400),
        }
    }
}
