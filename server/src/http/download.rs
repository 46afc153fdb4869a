//! Sends a file: whole, in ranges, or not at all to a client that has it.
//!
//! The `headers` crate would pass over a malformed range, where RFC 9110 says to ignore the whole
//! header.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use davkeep_ignition as ignition;
use headers::{AcceptRanges, ContentLength, ContentRange, HeaderMapExt};
use http::header::{CONTENT_RANGE, CONTENT_TYPE, ETAG, LAST_MODIFIED, RANGE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use super::conditions::{self, Conditions};
use super::reply::{self, Body, Refusal, Response, header};
use crate::store::{Entry, OpenFile, Store, StorePath};

const CHUNK: u64 = 256 << 10;
/// A request for more ranges gets the whole file, as RFC 9110 allows.
const MOST_RANGES: usize = 32;

/// A piece of a response's body.
enum Part {
    Text(String),
    File(Range<u64>),
}

/// What is still to be sent.
struct Remaining {
    file: OpenFile,
    parts: VecDeque<Part>,
}

pub(crate) async fn send(
    store: &Arc<Store>,
    method: &Method,
    headers: &HeaderMap,
    path: &StorePath,
    file: OpenFile,
) -> Result<Response, Refusal> {
    let entry = file.entry;
    let mut response = reply::empty(StatusCode::OK);
    response.headers_mut().reserve(8);
    response.headers_mut().insert(ETAG, header(entry.etag()));

    let conditions = Conditions::of(headers);
    conditions.check_read(Some(&entry))?;
    if conditions.is_cached(store, path, &entry).await? {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
        return Ok(response);
    }

    let media_type = media_type(path);
    let last_modified = httpdate::fmt_http_date(entry.last_modified());
    let out = response.headers_mut();
    out.insert(LAST_MODIFIED, header(last_modified));
    out.typed_insert(AcceptRanges::bytes());
    out.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    let parts = match requested_ranges(method, headers, &entry) {
        None => vec![Part::File(0..entry.len)],
        Some(ranges) => {
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
            partial_content(ranges, entry.len, media_type, response.headers_mut())?
        }
    };
    let len = parts.iter().map(Part::len).sum();
    response.headers_mut().typed_insert(ContentLength(len));
    if method == Method::GET {
        *response.body_mut() = body(file, parts).await?;
    }
    Ok(response)
}

pub(crate) fn media_type(path: &StorePath) -> &'static str {
    if ignition::is_config(path.name()) {
        return ignition::MEDIA_TYPE;
    }
    let name = str::from_utf8(path.name()).unwrap_or_default();
    let (_, extension) = name.rsplit_once('.').unwrap_or_default();
    match mime_guess::from_ext(extension).first_raw() {
        Some("text/plain") => reply::TEXT,
        known => known.unwrap_or("application/octet-stream"),
    }
}

/// `None` for the whole file.
fn requested_ranges(
    method: &Method,
    headers: &HeaderMap,
    entry: &Entry,
) -> Option<Vec<Range<u64>>> {
    let range = headers.get(RANGE)?.to_str().ok()?;
    if method != Method::GET || !conditions::range_applies(headers, entry) {
        return None;
    }
    parse(range, entry.len)
}

/// The parts of a 206 response. It adds the headers that describe them to `out`.
fn partial_content(
    ranges: Vec<Range<u64>>,
    len: u64,
    media_type: &str,
    out: &mut HeaderMap,
) -> Result<Vec<Part>, Refusal> {
    let describe = |range: &Range<u64>| format!("bytes {}-{}/{len}", range.start, range.end - 1);
    if ranges.is_empty() {
        let reason = "the range lies past the end of the file";
        let refusal = Refusal::new(StatusCode::RANGE_NOT_SATISFIABLE, reason);
        return Err(refusal.with(ContentRange::unsatisfied_bytes(len)));
    }
    if let [range] = &ranges[..] {
        out.insert(CONTENT_RANGE, header(describe(range)));
        return Ok(vec![Part::File(range.clone())]);
    }
    let boundary = hex::encode(rand::random::<[u8; 12]>());
    let multipart = format!("multipart/byteranges; boundary={boundary}");
    out.insert(CONTENT_TYPE, header(multipart));
    let mut parts = Vec::new();
    for range in ranges {
        parts.push(Part::Text(format!(
            "\r\n--{boundary}\r\nContent-Type: {media_type}\r\nContent-Range: {}\r\n\r\n",
            describe(&range)
        )));
        parts.push(Part::File(range));
    }
    parts.push(Part::Text(format!("\r\n--{boundary}--\r\n")));
    Ok(parts)
}

async fn body(file: OpenFile, parts: Vec<Part>) -> io::Result<Body> {
    if let [part @ Part::File(range)] = &parts[..]
        && part.len() <= CHUNK
    {
        let bytes = file.read_at(range.start, part.len() as usize).await?;
        return Ok(Body::Whole(bytes));
    }
    let parts = parts.into();
    let chunks = futures_util::stream::try_unfold(Remaining { file, parts }, Remaining::next_chunk);
    Ok(Body::streamed(chunks))
}

impl Part {
    fn len(&self) -> u64 {
        match self {
            Self::Text(text) => text.len() as u64,
            Self::File(range) => range.end - range.start,
        }
    }
}

impl Remaining {
    async fn next_chunk(mut self) -> io::Result<Option<(Bytes, Self)>> {
        let chunk = match self.parts.pop_front() {
            None => return Ok(None),
            Some(Part::Text(text)) => text.into(),
            Some(Part::File(range)) => {
                let end = range.end.min(range.start + CHUNK);
                if end < range.end {
                    self.parts.push_front(Part::File(end..range.end));
                }
                let len = (end - range.start) as usize;
                self.file.read_at(range.start, len).await?
            }
        };
        Ok(Some((chunk, self)))
    }
}

/// The requested ranges that lie inside a file of `len` bytes. `None` for a header to ignore.
pub(super) fn parse(header: &str, len: u64) -> Option<Vec<Range<u64>>> {
    let (unit, list) = header.split_once('=')?;
    if !unit.eq_ignore_ascii_case("bytes") {
        return None;
    }
    let mut ranges = Vec::new();
    for text in list.split(',').map(str::trim) {
        if !text.is_empty() {
            ranges.push(parse_one(text, len)?);
        }
    }
    if ranges.is_empty() {
        return None;
    }
    ranges.retain(|range| !range.is_empty());
    let sizes = ranges.iter().map(|range| range.end - range.start);
    let total = sizes.fold(0, u64::saturating_add);
    if len == 0 || ranges.len() > MOST_RANGES || total > len {
        return None;
    }
    Some(ranges)
}

fn parse_one(text: &str, len: u64) -> Option<Range<u64>> {
    match text.split_once('-')? {
        ("", "") => None,
        ("", tail) => Some(len.saturating_sub(number(tail)?)..len),
        (first, "") => Some(number(first)?..len),
        (first, last) if number(first)? > number(last)? => None,
        (first, last) => Some(number(first)?..len.min(number(last)?.saturating_add(1))),
    }
}

/// A number that is too large lies past the end of any file.
fn number(text: &str) -> Option<u64> {
    let is_number = text.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| text.parse().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn a_range_selects_the_bytes_that_the_rfc_says(
            first in 0..30u64,
            count in 1..30u64,
            len in 1..30u64,
            gap in "( ?, ?){0,2}",
        ) {
            let last = first + count - 1;
            let select = |is_selected: &dyn Fn(&u64) -> bool| -> Vec<u64> {
                (0..len).filter(is_selected).collect()
            };
            for (form, selected) in [
                (format!("{first}-{last}"), select(&|at| (first..=last).contains(at))),
                (format!("{first}-"), select(&|at| *at >= first)),
                (format!("-{first}"), select(&|at| at + first >= len)),
            ] {
                let found = parse(&format!("bytes={form}{gap}"), len).unwrap();
                prop_assert!(found.into_iter().flatten().eq(selected), "{}", form);
            }
        }

        #[test]
        fn no_header_asks_for_more_than_the_file(
            list in "(-|,| |0|7|99999999999999999999|x){0,10}",
            len in 0..100u64,
        ) {
            let found = parse(&format!("bytes={list}"), len).unwrap_or_default();
            prop_assert!(found.iter().all(|range| range.start < range.end && range.end <= len));
            prop_assert!(found.iter().map(|range| range.end - range.start).sum::<u64>() <= len);
        }
    }
}
