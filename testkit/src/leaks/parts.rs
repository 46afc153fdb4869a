//! The parts of a secret that are secrets by themselves.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde_json::Value;

/// Shorter values, such as a user's name or a port, turn up by chance.
const MIN_VALUE_LENGTH: usize = 8;

/// `KEY=value`, where the value is in double quotes, in single quotes, or the rest of the line
/// before a comment.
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
pub(super) fn values_in(secret: &[u8]) -> Vec<Vec<u8>> {
    let values = match serde_json::from_slice(secret) {
        Ok(json) => json_values(json),
        Err(_) => ASSIGNMENT
            .captures_iter(secret)
            .flat_map(|captures| assigned_values(&captures))
            .collect(),
    };
    values
        .iter()
        .map(|value| value.trim_ascii().to_vec())
        .filter(|value| value.len() >= MIN_VALUE_LENGTH)
        .collect()
}

/// The base64 of each PEM private key, which is the key even without the lines around it.
pub(super) fn private_keys(secret: &[u8]) -> Vec<Vec<u8>> {
    PRIVATE_KEY
        .captures_iter(secret)
        .map(|captures| captures[1].trim_ascii().to_vec())
        .collect()
}

fn json_values(json: Value) -> Vec<Vec<u8>> {
    match json {
        Value::String(text) => vec![text.into()],
        Value::Number(number) => vec![number.to_string().into()],
        Value::Array(items) => items.into_iter().flat_map(json_values).collect(),
        Value::Object(entries) => entries.into_values().flat_map(json_values).collect(),
        Value::Bool(_) | Value::Null => Vec::new(),
    }
}

/// The value of one [`ASSIGNMENT`] as it is written. For a value in single quotes, also what a
/// shell reads.
fn assigned_values(captures: &Captures) -> Vec<Vec<u8>> {
    let groups = captures.iter().skip(1).flatten();
    let mut values: Vec<_> = groups.map(|value| value.as_bytes().to_vec()).collect();
    if let Some(single_quoted) = captures.get(2) {
        let word = [b"'", single_quoted.as_bytes(), b"'"].concat();
        values.extend(shlex::bytes::split(&word).unwrap_or_default());
    }
    values
}
