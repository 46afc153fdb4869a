//! The `If` header of RFC 4918, section 10.4.

use http::{HeaderMap, StatusCode};

use super::Call;
use crate::http::reply::Refusal;

/// It holds if any one of its lists does.
pub(crate) struct If<'a>(Vec<List<'a>>);

#[derive(Debug, PartialEq)]
struct List<'a> {
    /// The URL that it is about, if not the request's.
    resource: Option<&'a str>,
    /// Each with whether it has to hold, or with `Not`, to fail.
    conditions: Vec<(bool, Condition<'a>)>,
}

#[derive(Debug, PartialEq)]
enum Condition<'a> {
    Token(&'a str),
    Etag(&'a str),
}

impl<'a> If<'a> {
    pub(crate) fn parse(headers: &'a HeaderMap) -> Result<Self, Refusal> {
        let lists: Option<Vec<_>> = headers
            .get_all("if")
            .iter()
            .map(|value| lists(value.to_str().ok()?))
            .collect();
        Ok(Self(
            lists
                .ok_or_else(|| Refusal::bad_request("the If header is malformed"))?
                .into_iter()
                .flatten()
                .collect(),
        ))
    }

    /// The lock tokens that the client has shown, also after a `Not`.
    pub(crate) fn tokens(&self) -> Vec<&'a str> {
        let token = |(_, condition): &(bool, Condition<'a>)| match condition {
            Condition::Token(token) if *token != "DAV:no-lock" => Some(*token),
            _ => None,
        };
        self.0
            .iter()
            .flat_map(|list| &list.conditions)
            .filter_map(token)
            .collect()
    }

    /// Blocks.
    pub(crate) fn check(&self, call: &Call) -> Result<(), Refusal> {
        for list in &self.0 {
            if list.holds(call)? {
                return Ok(());
            }
        }
        if self.0.is_empty() {
            Ok(())
        } else {
            Err(Refusal::new(
                StatusCode::PRECONDITION_FAILED,
                "the If header does not hold",
            ))
        }
    }
}

impl List<'_> {
    fn holds(&self, call: &Call) -> Result<bool, Refusal> {
        let path = self.resource.map_or(Ok(Some(call.path.clone())), |url| {
            call.resolve(url.as_bytes())
        })?;
        // What the caller may not read has no state, or conditions would tell what is there.
        let Some(path) = path.filter(|path| call.rights.may_read(path)) else {
            return Ok(self.conditions.iter().all(|(expected, _)| !expected));
        };
        let etag = call.site.store.entry(&path)?.map(|entry| entry.etag());
        let mut locks = call.site.locks.covering(&path);
        // Clients name a folder's lock this way when they add a member to it.
        locks.extend(
            path.parent()
                .iter()
                .flat_map(|parent| call.site.locks.covering(parent)),
        );
        Ok(self.conditions.iter().all(|(expected, condition)| {
            *expected
                == match condition {
                    Condition::Etag(tag) => etag.as_deref() == Some(tag),
                    Condition::Token(token) => locks.iter().any(|lock| lock.token == *token),
                }
        }))
    }
}

fn lists(mut rest: &str) -> Option<Vec<List<'_>>> {
    let (mut lists, mut resource) = (Vec::new(), None);
    loop {
        resource = enclosed(&mut rest, '<', '>').or(resource);
        rest = rest.trim_start().strip_prefix('(')?;
        let mut conditions = Vec::new();
        while conditions.is_empty() || !rest.starts_with(')') {
            let negated = rest
                .trim_start()
                .split_at_checked(3)
                .filter(|(word, _)| word.eq_ignore_ascii_case("not"));
            rest = negated.map_or(rest, |(_, after)| after);
            let token = enclosed(&mut rest, '<', '>').map(Condition::Token);
            conditions.push((
                negated.is_none(),
                token.or_else(|| entity_tag(&mut rest).map(Condition::Etag))?,
            ));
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

/// Takes `open`, what follows up to `close`, and the spaces around them off the front of `rest`.
fn enclosed<'a>(rest: &mut &'a str, open: char, close: char) -> Option<&'a str> {
    let (inside, after) = rest.trim_start().strip_prefix(open)?.split_once(close)?;
    *rest = after.trim_start();
    Some(inside.trim())
}

/// Like [`enclosed`], for an ETag in brackets. Between its quotes, a bracket is an ordinary character.
fn entity_tag<'a>(rest: &mut &'a str) -> Option<&'a str> {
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

    /// Whether it must hold, whether it is a token, and its text.
    fn condition() -> impl Strategy<Value = (bool, bool, String)> {
        prop_oneof![
            (any::<bool>(), Just(true), r"urn:[a-z()\[\]]{1,6}"),
            (any::<bool>(), Just(false), r#"(W/)?"[a-z()<>\[\]]{0,6}""#),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_header_of_the_grammar_reads_as_it_was_written(
            written in prop::collection::vec(("/[a-z()]{0,4}", prop::collection::vec(condition(), 1..4)), 1..4),
            is_tagged: bool,
            gap in "[ \t]{0,2}",
            not in "Not|not|NOT",
        ) {
            let mut header = String::new();
            let mut expected = Vec::new();
            for (resource, conditions) in &written {
                header += &if is_tagged { format!("<{resource}>{gap}(") } else { "(".to_owned() };
                let mut list = List { resource: is_tagged.then_some(resource), conditions: Vec::new() };
                for (holds, is_token, text) in conditions {
                    header += &format!("{gap}{}{gap}", if *holds { "" } else { &not });
                    header += &if *is_token { format!("<{text}>") } else { format!("[{text}]") };
                    list.conditions.push((*holds, if *is_token { Condition::Token(text) } else { Condition::Etag(text) }));
                }
                header += &format!("{gap}){gap}");
                expected.push(list);
            }
            prop_assert_eq!(lists(&header), Some(expected));
            let cut_short = header.trim_end().strip_suffix(')').unwrap();
            prop_assert_eq!(lists(cut_short), None);
        }

        #[test]
        fn no_text_gives_an_empty_list_or_a_panic(header in r#"(\(|\)|<|>|\[|\]|"|Not|a|é| ){0,12}"#) {
            prop_assert!(lists(&header).into_iter().flatten().all(|list| !list.conditions.is_empty()));
        }
    }
}
