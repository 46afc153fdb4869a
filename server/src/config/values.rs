//! Kinds of value that several sections of the configuration use.

use std::time::Duration;

use serde::{Deserialize, Deserializer};

/// Reads a duration such as `"90s"` or `"1h 30m"`.
pub(super) fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(deserializer)?;
    davkeep_client::duration(&text).map_err(serde::de::Error::custom)
}

pub(super) fn some_duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    duration(deserializer).map(Some)
}

pub(crate) fn check_listen_address(address: &str) -> Result<(), String> {
    match address.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(()),
        _ => Err(format!(
            "{address:?} is no address to listen on; write HOST:PORT, such as 127.0.0.1:8443"
        )),
    }
}
