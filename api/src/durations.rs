//! Lengths of time, as requests and replies spell them.

use std::time::{Duration, SystemTime};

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

/// Reads the value of a `Retry-After` header: seconds, or a date that is still to come.
pub fn retry_after(value: &str) -> Option<Duration> {
    if let Ok(seconds) = value.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = httpdate::parse_http_date(value).ok()?;
    date.duration_since(SystemTime::now()).ok()
}
