//! The parts of a secret that are secrets by themselves.

use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::Value;

/// Shorter values, such as a user's name or a port, turn up by chance.
const SHORTEST_VALUE: usize = 8;

/// `KEY=value`, where the value is in double quotes, in single quotes, or the rest of the line before a comment.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    let key = r"^[ \t]*(?:export[ \t]+)?[\w.-]+[ \t]*=[ \t]*";
    let value =
        r#""((?s:\\.|[^"\\])*)"|'((?:[^']|'\\''|'"'"')*)'[ \t\r]*(?:#.*)?$|(.*?)(?:[ \t]+#.*)?$"#;
    Regex::new(&format!("(?m-u){key}(?:{value})")).expect("the pattern is valid")
});

static PRIVATE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----([A-Za-z0-9+/=\s]{40,})-----END")
        .expect("the pattern is valid")
});

/// The long values of a secret that is JSON or `KEY=value` lines.
pub(super) fn values(secret: &[u8]) -> Vec<Vec<u8>> {
    let values = match serde_json::from_slice(secret) {
        Ok(json) => strings(json),
        Err(_) => ASSIGNMENT
            .captures_iter(secret)
            .flat_map(|found| assigned(&found))
            .collect(),
    };
    values
        .iter()
        .map(|value| value.trim_ascii().to_vec())
        .filter(|value| value.len() >= SHORTEST_VALUE)
        .collect()
}

/// The base64 of each PEM private key, which is the key even without the lines around it.
pub(super) fn private_keys(secret: &[u8]) -> Vec<Vec<u8>> {
    PRIVATE_KEY
        .captures_iter(secret)
        .map(|found| found[1].trim_ascii().to_vec())
        .collect()
}

fn strings(json: Value) -> Vec<Vec<u8>> {
    match json {
        Value::String(text) => vec![text.into()],
        Value::Number(number) => vec![number.to_string().into()],
        Value::Array(items) => items.into_iter().flat_map(strings).collect(),
        Value::Object(entries) => entries.into_values().flat_map(strings).collect(),
        Value::Bool(_) | Value::Null => Vec::new(),
    }
}

/// A value as it is written, and as a shell reads it if it is in single quotes.
fn assigned(found: &regex::bytes::Captures) -> Vec<Vec<u8>> {
    let written = found
        .iter()
        .skip(1)
        .flatten()
        .map(|value| value.as_bytes().to_vec());
    let quoted = found
        .get(2)
        .and_then(|value| shlex::bytes::split(&[b"'", value.as_bytes(), b"'"].concat()));
    written.chain(quoted.into_iter().flatten()).collect()
}
