//! The `Range` header.
//!
//! The `headers` crate would pass over a malformed range, where RFC 9110 says to ignore the whole
//! header.

use std::ops::Range;

/// A request for more ranges gets the whole file, as RFC 9110 allows.
const MOST_RANGES: usize = 32;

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
