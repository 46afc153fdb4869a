//! The HTTPS client of the provider, the agent and the commands, and what both sides of
//! `/.davkeep/` must agree on: the routes and their JSON.
//!
//! It serves davkeep's other packages, which name its exact version. It promises nothing to anyone
//! else: other programs use the HTTP routes, which the manual describes.

mod api;
pub mod environment;
mod error;
pub mod folder;
pub mod hosts;
mod https;
pub mod identities;
pub mod links;
pub mod listing;
pub mod network;
pub mod routes;

use std::time::Duration;

pub use api::{Api, RestoreRequest};
pub use error::{Error, Refusal, Result, Retry, TlsFailure, with_retries};
pub use https::{Https, Options, Reply, is_loopback};

const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

/// Reads a duration such as `90s`, `1h 30m` or `30d`. It must be above zero, and below a century.
pub fn duration(text: &str) -> Result<Duration, String> {
    let possible = Duration::from_millis(1)..CENTURY;
    match humantime::parse_duration(text) {
        Ok(duration) if possible.contains(&duration) => Ok(duration),
        _ => Err(format!(
            "{text:?} is not a duration above zero, such as 90s, 1h or 30d"
        )),
    }
}
