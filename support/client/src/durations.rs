//! Lengths of time, as requests and replies spell them.

use std::time::Duration;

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
