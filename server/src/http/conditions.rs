//! The conditional requests of RFC 9110, section 13.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use headers::{Header, IfModifiedSince, IfUnmodifiedSince};
use http::header::{IF_MATCH, IF_NONE_MATCH, IF_RANGE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::reply::Refusal;
use crate::files::VersionCheck;
use crate::store::{Entry, Store, StorePath};

pub(crate) struct Conditions {
    if_match: EtagList,
    if_none_match: EtagList,
    if_unmodified_since: Option<IfUnmodifiedSince>,
    if_modified_since: Option<IfModifiedSince>,
}

/// The lines of a header that lists ETags.
///
/// The `headers` crate takes a list with one odd member for no match, and a write that the client
/// wanted to prevent would then go ahead.
struct EtagList(Vec<HeaderValue>);

impl Conditions {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        Self {
            if_match: EtagList::of(headers, IF_MATCH),
            if_none_match: EtagList::of(headers, IF_NONE_MATCH),
            if_unmodified_since: first_line(headers),
            if_modified_since: first_line(headers),
        }
    }

    /// Refuses a read unless `entry` is the version that the client expects.
    pub(crate) fn check_read(&self, entry: Option<&Entry>) -> Result<(), Refusal> {
        self.check_expected(entry)
            .map_err(|reason| Refusal::new(StatusCode::PRECONDITION_FAILED, reason))
    }

    /// Whether `If-None-Match` names this ETag.
    pub(crate) fn knows(&self, etag: &str) -> bool {
        self.if_none_match.has_weak(etag)
    }

    /// Whether the client's copy is current, so that 304 is the answer.
    pub(super) async fn is_cached(
        &self,
        store: &Arc<Store>,
        path: &StorePath,
        entry: &Entry,
    ) -> Result<bool, Refusal> {
        if !self.if_none_match.is_empty() {
            return Ok(self.has_version(entry));
        }
        let Some(since) = self.if_modified_since else {
            return Ok(false);
        };
        let since = seconds(since.into());
        if since == seconds(entry.modified) {
            return Ok(entry.last_modified() == entry.modified);
        }
        if since < seconds(entry.modified) || since <= seconds(entry.changed) {
            return Ok(false);
        }
        // The client's date is later than the file's. It may be the date of another file, which
        // had this path before a folder was moved.
        let path = path.clone();
        let moved = store.run(move |store| store.last_change_above(&path));
        Ok(since > seconds(moved.await?))
    }

    fn check_expected(&self, entry: Option<&Entry>) -> Result<(), &'static str> {
        if !self.if_match.is_empty() {
            if !entry.is_some_and(|entry| self.if_match.has_strong(&entry.etag())) {
                return Err("If-Match: the file has changed, or is not there");
            }
        } else if let Some(since) = self.if_unmodified_since
            && entry.is_some_and(|entry| seconds(entry.modified) > seconds(since.into()))
        {
            return Err("If-Unmodified-Since: the file has changed");
        }
        Ok(())
    }

    /// Whether `If-None-Match` names this version.
    fn has_version(&self, entry: &Entry) -> bool {
        !self.if_none_match.is_empty() && self.if_none_match.has_weak(&entry.etag())
    }
}

impl VersionCheck for Conditions {
    fn check(&self, entry: Option<&Entry>) -> Result<(), &'static str> {
        self.check_expected(entry)?;
        if entry.is_some_and(|entry| self.has_version(entry)) {
            return Err("If-None-Match: the file is already there");
        }
        Ok(())
    }
}

impl EtagList {
    fn of(headers: &HeaderMap, name: HeaderName) -> Self {
        Self(headers.get_all(name).iter().cloned().collect())
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn has_strong(&self, etag: &str) -> bool {
        self.tags().any(|tag| tag == b"*" || tag == etag.as_bytes())
    }

    fn has_weak(&self, etag: &str) -> bool {
        let is_weak_form = |tag: &[u8]| tag.strip_prefix(b"W/") == Some(etag.as_bytes());
        self.has_strong(etag) || self.tags().any(is_weak_form)
    }

    /// Our ETags hold no comma, so a split inside another server's cannot make one of them.
    fn tags(&self) -> impl Iterator<Item = &[u8]> {
        let lines = self.0.iter().map(HeaderValue::as_bytes);
        let tags = lines.flat_map(|line| line.split(|&byte| byte == b','));
        tags.map(<[u8]>::trim_ascii)
    }
}

/// Whether a `Range` header is about this version.
///
/// A date in `If-Range` never matches, because two versions may share a second.
pub(super) fn range_applies(headers: &HeaderMap, entry: &Entry) -> bool {
    headers
        .get(IF_RANGE)
        .is_none_or(|validator| validator == entry.etag().as_str())
}

/// `typed_get` would ignore a header that is repeated.
fn first_line<H: Header>(headers: &HeaderMap) -> Option<H> {
    let line = headers.get(H::name())?;
    H::decode(&mut std::iter::once(line)).ok()
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs()
}
