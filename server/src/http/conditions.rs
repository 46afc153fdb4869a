//! The conditional requests of RFC 9110, section 13.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use http::header::{IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE};
use http::{HeaderMap, HeaderName, StatusCode};

use crate::http::reply::Refusal;
use crate::store::{Entry, Store, StorePath};

/// Refuses a change whose conditions `entry` does not meet.
pub(crate) fn check_write(headers: &HeaderMap, entry: Option<&Entry>) -> Result<(), Refusal> {
    check_expected(headers, entry)?;
    if names(headers, &IF_NONE_MATCH, entry, Comparison::Weak) == Some(true) {
        return Err(failed("If-None-Match: the file is already there"));
    }
    Ok(())
}

/// Whether the client's copy is current, so that 304 is the answer.
pub(crate) async fn is_cached(
    store: &Arc<Store>,
    headers: &HeaderMap,
    path: &StorePath,
    entry: &Entry,
) -> Result<bool, Refusal> {
    check_expected(headers, Some(entry))?;
    if let Some(is_listed) = names(headers, &IF_NONE_MATCH, Some(entry), Comparison::Weak) {
        return Ok(is_listed);
    }
    let Some(since) = date(headers, &IF_MODIFIED_SINCE) else {
        return Ok(false);
    };
    if since == seconds(entry.modified) {
        return Ok(entry.last_modified() == entry.modified);
    }
    if since < seconds(entry.modified) || since <= seconds(entry.changed) {
        return Ok(false);
    }
    // The client's date is later than the file's. It may be that of another file, which had this path before.
    let path = path.clone();
    Ok(since
        > seconds(
            store
                .run(move |store| store.last_change_above(&path))
                .await?,
        ))
}

/// Whether a `Range` header is about this version. A date cannot say, since two versions may share a second.
pub(crate) fn range_applies(headers: &HeaderMap, entry: &Entry) -> bool {
    headers
        .get(IF_RANGE)
        .is_none_or(|validator| validator == entry.etag().as_str())
}

/// Refuses unless `entry` is the version that the client expects.
pub(crate) fn check_expected(headers: &HeaderMap, entry: Option<&Entry>) -> Result<(), Refusal> {
    match (
        names(headers, &IF_MATCH, entry, Comparison::Strong),
        date(headers, &IF_UNMODIFIED_SINCE),
        entry,
    ) {
        (Some(false), ..) => Err(failed("If-Match: the file has changed, or is not there")),
        (None, Some(since), Some(entry)) if seconds(entry.modified) > since => {
            Err(failed("If-Unmodified-Since: the file has changed"))
        }
        _ => Ok(()),
    }
}

#[derive(PartialEq)]
enum Comparison {
    Strong,
    Weak,
}

/// Whether the header lists the entry's ETag; `None` without the header.
fn names(
    headers: &HeaderMap,
    header: &HeaderName,
    entry: Option<&Entry>,
    comparison: Comparison,
) -> Option<bool> {
    if !headers.contains_key(header) {
        return None;
    }
    let Some(etag) = entry.map(Entry::etag) else {
        return Some(false);
    };
    // Our ETags hold no comma, so a split inside someone else's cannot make one of them.
    let mut listed = headers
        .get_all(header)
        .iter()
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    Some(listed.any(|tag| match tag.trim_ascii() {
        b"*" => true,
        [b'W', b'/', tag @ ..] => comparison == Comparison::Weak && tag == etag.as_bytes(),
        tag => tag == etag.as_bytes(),
    }))
}

fn date(headers: &HeaderMap, header: &HeaderName) -> Option<u64> {
    httpdate::parse_http_date(headers.get(header)?.to_str().ok()?)
        .ok()
        .map(seconds)
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs()
}

fn failed(reason: &'static str) -> Refusal {
    Refusal::new(StatusCode::PRECONDITION_FAILED, reason)
}
