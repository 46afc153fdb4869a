//! Text as people type it, and as their editors save it.

use std::borrow::Cow;
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::{Error, Result};

/// UTF-8, or UTF-16 after its byte-order mark, as Windows PowerShell writes. `None` for any other bytes.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then_some(text)
}

/// [`decode`], for a format whose meaning is all in ASCII, so that a comment in some other encoding does no harm.
pub fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// [`decode`] of a file.
pub fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(Error::file("read", path))?;
    let refusal = || {
        Error::Refused(format!(
            "cannot read {}: its encoding is unknown; save it as UTF-8",
            path.display()
        ))
    };
    decode(&bytes).map(Cow::into_owned).ok_or_else(refusal)
}

/// A duration such as `90s`, `1h 30m` or `30d`: above zero, and below a century.
pub fn duration(text: &str) -> std::result::Result<Duration, String> {
    let possible = Duration::from_millis(1)..Duration::from_secs(100 * 365 * 86_400);
    let parsed = humantime::parse_duration(text)
        .ok()
        .filter(|duration| possible.contains(duration));
    parsed.ok_or_else(|| format!("{text:?} is not a duration above zero, such as 90s, 1h or 30d"))
}

/// The value of a `Retry-After` header: seconds, or a date that is still to come.
pub fn retry_after(value: &str) -> Option<Duration> {
    let until_date = || {
        httpdate::parse_http_date(value)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    };
    value
        .trim()
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(until_date)
}
