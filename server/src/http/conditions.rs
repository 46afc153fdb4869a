//! The conditional requests of RFC 9110, section 13.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use headers::{
    ETag, Header, HeaderMapExt, IfMatch, IfModifiedSince, IfNoneMatch, IfUnmodifiedSince,
};
use http::header::IF_RANGE;
use http::{HeaderMap, StatusCode};

use super::refusal::Refusal;
use crate::files::VersionCheck;
use crate::store::{Entry, Store, StorePath};

pub(crate) struct Conditions {
    /// One for each line of the header. Joined into one list, a repeated `*` would match nothing.
    if_match: Vec<IfMatch>,
    if_none_match: Vec<IfNoneMatch>,
    if_unmodified_since: Option<IfUnmodifiedSince>,
    if_modified_since: Option<IfModifiedSince>,
}

impl Conditions {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        Self {
            if_match: each_line(headers),
            if_none_match: each_line(headers),
            if_unmodified_since: headers.typed_get(),
            if_modified_since: headers.typed_get(),
        }
    }

    /// Refuses a read unless `entry` is the version that the client expects.
    pub(crate) fn check_read(&self, entry: Option<&Entry>) -> Result<(), Refusal> {
        self.check_expected(entry)
            .map_err(|reason| Refusal::new(StatusCode::PRECONDITION_FAILED, reason))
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
            let etag = entry.map(etag);
            let matches = |line: &IfMatch| etag.iter().any(|etag| line.precondition_passes(etag));
            if !self.if_match.iter().any(matches) {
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
        let mut lines = self.if_none_match.iter();
        lines.any(|line| !line.precondition_passes(&etag(entry)))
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

/// Whether a `Range` header is about this version.
///
/// A date in `If-Range` never matches, because two versions may share a second.
pub(super) fn range_applies(headers: &HeaderMap, entry: &Entry) -> bool {
    headers
        .get(IF_RANGE)
        .is_none_or(|validator| validator == entry.etag().as_str())
}

fn each_line<H: Header>(headers: &HeaderMap) -> Vec<H> {
    let lines = headers.get_all(H::name()).iter();
    lines
        .filter_map(|line| H::decode(&mut std::iter::once(line)).ok())
        .collect()
}

fn etag(entry: &Entry) -> ETag {
    entry.etag().parse().expect("our own ETags are well formed")
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs()
}
