//! The `If` header of RFC 4918, section 10.4.

use http::{HeaderMap, StatusCode};

use super::Call;
use crate::reply::Refusal;

/// It holds if any one of its lists does.
pub(super) struct If<'a>(Vec<List<'a>>);

struct List<'a> {
    /// The URL that it is about, if not the request's.
    resource: Option<&'a str>,
    /// Each with whether it has to hold, or with `Not`, to fail.
    conditions: Vec<(bool, Condition<'a>)>,
}

enum Condition<'a> {
    Token(&'a str),
    Etag(&'a str),
}

impl<'a> If<'a> {
    pub(super) fn parse(headers: &'a HeaderMap) -> Result<Self, Refusal> {
        let lists: Option<Vec<_>> = headers.get_all("if").iter().map(|value| lists(value.to_str().ok()?)).collect();
        Ok(Self(
            lists.ok_or_else(|| Refusal::bad_request("the If header is malformed"))?.into_iter().flatten().collect(),
        ))
    }

    /// The lock tokens that the client has shown, also after a `Not`.
    pub(super) fn tokens(&self) -> Vec<&'a str> {
        let token = |(_, condition): &(bool, Condition<'a>)| match condition {
            Condition::Token(token) if *token != "DAV:no-lock" => Some(*token),
            _ => None,
        };
        self.0.iter().flat_map(|list| &list.conditions).filter_map(token).collect()
    }

    /// Blocks.
    pub(super) fn check(&self, call: &Call) -> Result<(), Refusal> {
        for list in &self.0 {
            if list.holds(call)? {
                return Ok(());
            }
        }
        if self.0.is_empty() {
            Ok(())
        } else {
            Err(Refusal::new(StatusCode::PRECONDITION_FAILED, "the If header does not hold"))
        }
    }
}

impl List<'_> {
    fn holds(&self, call: &Call) -> Result<bool, Refusal> {
        let path = self.resource.map_or(Ok(Some(call.path.clone())), |url| call.resolve(url.as_bytes()))?;
        // What the caller may not read has no state, or conditions would tell what is there.
        let Some(path) = path.filter(|path| call.rights.may_read(path)) else {
            return Ok(self.conditions.iter().all(|(expected, _)| !expected));
        };
        let (etag, locks) =
            (call.site.store.entry(&path)?.map(|entry| entry.etag()), call.site.locks.overlapping(&path));
        Ok(self.conditions.iter().all(|(expected, condition)| {
            *expected
                == match condition {
                    Condition::Etag(tag) => etag.as_deref() == Some(tag),
                    // Clients name a folder's lock this way when they add a member to it.
                    Condition::Token(token) => locks.iter().any(|lock| {
                        lock.token == *token && (lock.covers(&path) || path.parent().as_ref() == Some(&lock.path))
                    }),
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
            let negated = rest.trim_start().split_at_checked(3).filter(|(word, _)| word.eq_ignore_ascii_case("not"));
            rest = negated.map_or(rest, |(_, after)| after);
            let token = enclosed(&mut rest, '<', '>').map(Condition::Token);
            conditions.push((negated.is_none(), token.or_else(|| enclosed(&mut rest, '[', ']').map(Condition::Etag))?));
        }
        lists.push(List { resource, conditions });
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
