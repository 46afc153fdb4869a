//! Sends a file: whole, in ranges, or not at all to a client that has it.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{
    ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, LAST_MODIFIED, RANGE,
};
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use crate::http::conditions;
use crate::http::reply::{self, Body, Refusal, Response, header};
use crate::store::{OpenFile, Store, StorePath};
use davkeep_api::ignition;

const CHUNK: u64 = 256 << 10;
/// A request for more ranges gets the whole file, as RFC 9110 allows.
const MOST_RANGES: usize = 32;

enum Part {
    Text(String),
    File(Range<u64>),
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
    if conditions::is_cached(store, headers, path, &entry).await? {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
        return Ok(response);
    }

    let media_type = media_type(path);
    let ranges = headers
        .get(RANGE)
        .filter(|_| method == Method::GET && conditions::range_applies(headers, &entry))
        .and_then(|range| ranges(range.to_str().ok()?, entry.len));
    if ranges.is_some() {
        *response.status_mut() = StatusCode::PARTIAL_CONTENT;
    }
    let out = response.headers_mut();
    out.insert(
        LAST_MODIFIED,
        header(httpdate::fmt_http_date(entry.last_modified())),
    );
    out.insert(ACCEPT_RANGES, HeaderValue::from_static("bytes"));
    out.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    let parts = match ranges.as_deref() {
        None => vec![Part::File(0..entry.len)],
        Some([]) => {
            let refusal = Refusal::new(
                StatusCode::RANGE_NOT_SATISFIABLE,
                "the range lies past the end of the file",
            );
            return Err(refusal.with(CONTENT_RANGE, header(format!("bytes */{}", entry.len))));
        }
        Some([range]) => {
            out.insert(CONTENT_RANGE, header(content_range(range, entry.len)));
            vec![Part::File(range.clone())]
        }
        Some(ranges) => {
            let boundary = hex::encode(rand::random::<[u8; 12]>());
            out.insert(
                CONTENT_TYPE,
                header(format!("multipart/byteranges; boundary={boundary}")),
            );
            let part = |range: &Range<u64>| {
                let range_text = content_range(range, entry.len);
                let head = format!(
                    "\r\n--{boundary}\r\nContent-Type: {media_type}\r\nContent-Range: {range_text}\r\n\r\n"
                );
                [Part::Text(head), Part::File(range.clone())]
            };
            ranges
                .iter()
                .flat_map(part)
                .chain([Part::Text(format!("\r\n--{boundary}--\r\n"))])
                .collect()
        }
    };
    out.insert(
        CONTENT_LENGTH,
        parts.iter().map(Part::len).sum::<u64>().into(),
    );

    if method == Method::GET {
        *response.body_mut() = match &parts[..] {
            [part @ Part::File(range)] if part.len() <= CHUNK => {
                Body::Whole(file.read_at(range.start, part.len() as usize).await?)
            }
            _ => Body::streamed(futures_util::stream::try_unfold(
                (file, parts.into()),
                next_chunk,
            )),
        };
    }
    Ok(response)
}

pub(crate) fn media_type(path: &StorePath) -> &'static str {
    if ignition::is_config(path.name()) {
        return ignition::MEDIA_TYPE;
    }
    let extension = str::from_utf8(path.name())
        .ok()
        .and_then(|name| name.rsplit_once('.'))
        .unwrap_or_default()
        .1;
    match mime_guess::from_ext(extension).first_raw() {
        Some("text/plain") => reply::TEXT,
        known => known.unwrap_or("application/octet-stream"),
    }
}

impl Part {
    fn len(&self) -> u64 {
        match self {
            Self::Text(text) => text.len() as u64,
            Self::File(range) => range.end - range.start,
        }
    }
}

type Progress = (OpenFile, VecDeque<Part>);

async fn next_chunk((file, mut parts): Progress) -> io::Result<Option<(Bytes, Progress)>> {
    let chunk = match parts.pop_front() {
        None => return Ok(None),
        Some(Part::Text(text)) => text.into(),
        Some(Part::File(range)) => {
            let end = range.end.min(range.start + CHUNK);
            if end < range.end {
                parts.push_front(Part::File(end..range.end));
            }
            file.read_at(range.start, (end - range.start) as usize)
                .await?
        }
    };
    Ok(Some((chunk, (file, parts))))
}

/// The parts of a `Range` header that lie inside the file; `None` for a header to ignore.
fn ranges(header: &str, len: u64) -> Option<Vec<Range<u64>>> {
    let (_, list) = header
        .split_once('=')
        .filter(|(unit, _)| unit.eq_ignore_ascii_case("bytes"))?;
    let number = |text: &str| {
        text.bytes()
            .all(|byte| byte.is_ascii_digit())
            .then(|| text.parse().unwrap_or(u64::MAX))
    };
    let mut ranges = Vec::new();
    for range in list
        .split(',')
        .map(str::trim)
        .filter(|range| !range.is_empty())
    {
        ranges.push(match range.split_once('-')? {
            ("", "") => return None,
            ("", tail) => len.saturating_sub(number(tail)?)..len,
            (first, "") => number(first)?..len,
            (first, last) if number(first)? > number(last)? => return None,
            (first, last) => number(first)?..len.min(number(last)?.saturating_add(1)),
        });
    }
    if ranges.is_empty() {
        return None;
    }
    ranges.retain(|range| !range.is_empty());
    let total = ranges.iter().fold(0u64, |total, range| {
        total.saturating_add(range.end - range.start)
    });
    (len > 0 && ranges.len() <= MOST_RANGES && total <= len).then_some(ranges)
}

fn content_range(range: &Range<u64>, len: u64) -> String {
    format!("bytes {}-{}/{len}", range.start, range.end - 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_range_selects_the_bytes_that_the_rfc_says(first in 0..30u64, count in 1..30u64, len in 1..30u64, gap in "( ?, ?){0,2}") {
            let last = first + count - 1;
            let select = |is_selected: &dyn Fn(&u64) -> bool| (0..len).filter(is_selected).collect::<Vec<u64>>();
            for (form, selected) in [
                (format!("{first}-{last}"), select(&|at| (first..=last).contains(at))),
                (format!("{first}-"), select(&|at| *at >= first)),
                (format!("-{first}"), select(&|at| at + first >= len)),
            ] {
                let found = ranges(&format!("bytes={form}{gap}"), len).unwrap();
                prop_assert!(found.into_iter().flatten().eq(selected), "{}", form);
            }
        }

        #[test]
        fn no_header_asks_for_more_than_the_file(list in "(-|,| |0|7|99999999999999999999|x){0,10}", len in 0..100u64) {
            let found = ranges(&format!("bytes={list}"), len).unwrap_or_default();
            prop_assert!(found.iter().all(|range| range.start < range.end && range.end <= len));
            prop_assert!(found.iter().map(|range| range.end - range.start).sum::<u64>() <= len);
        }
    }
}
