//! `Prefer: wait=N` (RFC 7240).

use std::time::Duration;

use http::HeaderMap;

use super::reply::{Response, header};

/// The longest that a request is held.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// How long the client is willing to wait, within our limit.
pub(crate) fn wait(headers: &HeaderMap) -> Option<Duration> {
    let lines = headers.get_all("prefer").iter();
    let lines = lines.filter_map(|line| line.to_str().ok());
    let seconds = lines.flat_map(|line| line.split(',')).find_map(seconds)?;
    Some(Duration::from_secs(seconds).min(LONGEST_WAIT))
}

/// Tells the client that this server holds requests, so that it need not poll.
pub(crate) fn confirm_wait(response: &mut Response, wait: Duration) {
    let applied = header(format!("wait={}", wait.as_secs()));
    response.headers_mut().insert("preference-applied", applied);
}

fn seconds(preference: &str) -> Option<u64> {
    let without_parameters = preference.split(';').next()?;
    let (name, value) = without_parameters.split_once('=')?;
    if !name.trim().eq_ignore_ascii_case("wait") {
        return None;
    }
    value.trim().trim_matches('"').parse().ok()
}
