//! The `If` header of RFC 4918, section 10.4.

use http::HeaderMap;

use crate::files::{Condition, Test};
use crate::http::Refusal;

#[derive(Debug, PartialEq)]
pub(super) struct List<'a> {
    /// The URL that it is about, if that is not the request's.
    pub(super) resource: Option<&'a str>,
    pub(super) conditions: Vec<Condition>,
}

pub(super) fn parse(headers: &HeaderMap) -> Result<Vec<List<'_>>, Refusal> {
    let mut all = Vec::new();
    for value in headers.get_all("if") {
        match value.to_str().ok().and_then(lists) {
            Some(lists) => all.extend(lists),
            None => return Err(Refusal::bad_request("the If header is malformed")),
        }
    }
    Ok(all)
}

fn lists(mut rest: &str) -> Option<Vec<List<'_>>> {
    let mut lists = Vec::new();
    let mut resource = None;
    loop {
        // A URL applies to every list after it, up to the next URL.
        resource = take_angled(&mut rest).or(resource);
        rest = rest.trim_start().strip_prefix('(')?;
        let mut conditions = vec![take_condition(&mut rest)?];
        while !rest.starts_with(')') {
            conditions.push(take_condition(&mut rest)?);
        }
        lists.push(List {
            resource,
            conditions,
        });
        rest = rest[1..].trim_start();
        if rest.is_empty() {
            return Some(lists);
        }
    }
}

fn take_condition(rest: &mut &str) -> Option<Condition> {
    let mut is_negated = false;
    if let Some((word, after)) = rest.trim_start().split_at_checked(3)
        && word.eq_ignore_ascii_case("not")
    {
        is_negated = true;
        *rest = after;
    }
    let test = match take_angled(rest) {
        Some(token) => Test::LockToken(token.to_owned()),
        None => Test::Etag(take_etag(rest)?.to_owned()),
    };
    Some(Condition { is_negated, test })
}

/// Takes `<text>`, and the spaces around it, off the front of `rest`.
fn take_angled<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let (inside, after) = rest.trim_start().strip_prefix('<')?.split_once('>')?;
    *rest = after.trim_start();
    Some(inside.trim())
}

/// Takes `["etag"]` off the front of `rest`. Between the quotes, `]` is an ordinary character.
fn take_etag<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let inside = rest.trim_start().strip_prefix('[')?;
    let mut is_quoted = false;
    let end = inside.find(|character| {
        is_quoted ^= character == '"';
        character == ']' && !is_quoted
    })?;
    *rest = inside[end + 1..].trim_start();
    Some(inside[..end].trim())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// A condition, and its text without the `Not`.
    fn condition() -> impl Strategy<Value = (Condition, String)> {
        let token = r"urn:[a-z()\[\]]{1,6}"
            .prop_map(|token| (format!("<{token}>"), Test::LockToken(token)));
        let etag =
            r#"(W/)?"[a-z()<>\[\]]{0,6}""#.prop_map(|etag| (format!("[{etag}]"), Test::Etag(etag)));
        (any::<bool>(), prop_oneof![token, etag])
            .prop_map(|(is_negated, (text, test))| (Condition { is_negated, test }, text))
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn a_header_of_the_grammar_reads_as_it_was_written(
            written in prop::collection::vec(
                ("/[a-z()]{0,4}", prop::collection::vec(condition(), 1..4)),
                1..4,
            ),
            is_tagged: bool,
            gap in "[ \t]{0,2}",
            not in "Not|not|NOT",
        ) {
            let mut header = String::new();
            let mut expected = Vec::new();
            for (resource, conditions) in &written {
                header += &if is_tagged { format!("<{resource}>{gap}(") } else { "(".to_owned() };
                let resource = is_tagged.then_some(resource.as_str());
                let mut list = List { resource, conditions: Vec::new() };
                for (condition, text) in conditions {
                    let not = if condition.is_negated { &not } else { "" };
                    header += &format!("{gap}{not}{gap}{text}");
                    list.conditions.push(condition.clone());
                }
                header += &format!("{gap}){gap}");
                expected.push(list);
            }
            prop_assert_eq!(lists(&header), Some(expected));
            let cut_short = header.trim_end().strip_suffix(')').unwrap();
            prop_assert_eq!(lists(cut_short), None);
        }

        #[test]
        fn no_text_gives_an_empty_list_or_a_panic(
            header in r#"(\(|\)|<|>|\[|\]|"|Not|a|é| ){0,12}"#,
        ) {
            let lists = lists(&header).unwrap_or_default();
            prop_assert!(lists.iter().all(|list| !list.conditions.is_empty()));
        }
    }
}
