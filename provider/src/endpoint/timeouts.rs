//! The attributes for timeouts and retries, which both protocols have.

use std::time::Duration;

use super::attributes::inherit;
use crate::framework::{Attr, model, optional};
use crate::remote::Timeouts;

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_MAX_RETRIES: u8 = 4;

model! {
    pub(crate) struct TimeoutConfig {
        connect_timeout: Attr<String> =
            optional("How long to wait for a connection. The default is `10s`.").checked(duration),
        idle_timeout: Attr<String> =
            optional("How long a transfer may make no progress. The default is `60s`.")
                .checked(duration),
        max_retries: Attr<u8> =
            optional("How often to try again after a temporary failure. The default is 4.")
                .within(.., "It must be a whole number from 0 to 255."),
    }
}

impl TimeoutConfig {
    pub(super) fn inherit(&mut self, source: &Self) {
        inherit(&mut self.connect_timeout, &source.connect_timeout);
        inherit(&mut self.idle_timeout, &source.idle_timeout);
        inherit(&mut self.max_retries, &source.max_retries);
    }

    pub(super) fn with_defaults(&self) -> Timeouts {
        let parse = |timeout: &Attr<String>| duration(timeout.as_deref()?).ok();
        Timeouts {
            connect: parse(&self.connect_timeout).unwrap_or(DEFAULT_CONNECT_TIMEOUT),
            idle: parse(&self.idle_timeout).unwrap_or(DEFAULT_IDLE_TIMEOUT),
            max_retries: self.max_retries.get().unwrap_or(DEFAULT_MAX_RETRIES).into(),
        }
    }
}

/// Parses an attribute that holds a duration. The error does not quote the text.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    davkeep_client::duration(text)
        .map_err(|_| "It must be a duration above zero, such as \"30s\" or \"2h\".".to_owned())
}
