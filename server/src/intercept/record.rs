//! One entry of the record.

use std::collections::BTreeMap;

use http::request::Parts;
use http::{HeaderMap, header};
use percent_encoding::percent_decode_str;
use serde::{Serialize, Serializer};

const REDACTED: &str = "redacted";

/// A request that reached the server, or a handshake that it refused. The body is not kept.
///
/// As JSON it holds no password and no token.
#[derive(Clone, Default, Serialize)]
#[non_exhaustive]
pub struct RecordedRequest {
    /// Such as `cert:alice`.
    pub caller: Option<String>,
    /// Empty for a refused handshake.
    pub method: String,
    /// Without percent-encoding.
    pub path: String,
    pub query: Option<String>,
    #[serde(serialize_with = "without_credentials")]
    pub headers: HeaderMap,
    pub body_size: u64,
    /// In hex. `None` until the request has ended.
    pub body_sha256: Option<String>,
    /// The status of the reply, even if that never reached the client.
    pub status: Option<u16>,
    /// The name of the effect that it got.
    pub fault: Option<&'static str>,
    /// Why the handshake was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
}

impl RecordedRequest {
    pub(crate) fn of(head: &Parts, caller: Option<String>) -> Self {
        Self {
            caller,
            method: head.method.to_string(),
            path: percent_decode_str(head.uri.path())
                .decode_utf8_lossy()
                .into_owned(),
            query: head.uri.query().map(without_token),
            headers: head.headers.clone(),
            ..Self::default()
        }
    }
}

fn without_token(query: &str) -> String {
    let hide = |pair: &str| match pair.split_once('=') {
        Some(("token", _)) => format!("token={REDACTED}"),
        _ => pair.to_owned(),
    };
    query.split('&').map(hide).collect::<Vec<_>>().join("&")
}

/// A header that came several times has its values joined by commas.
fn without_credentials<S: Serializer>(headers: &HeaderMap, out: S) -> Result<S::Ok, S::Error> {
    let mut texts = BTreeMap::new();
    for name in headers.keys() {
        let values = headers.get_all(name).iter();
        let values: Vec<_> = values
            .map(|value| String::from_utf8_lossy(value.as_bytes()))
            .collect();
        let is_secret = [header::AUTHORIZATION, header::PROXY_AUTHORIZATION].contains(name);
        let text = if is_secret {
            REDACTED.to_owned()
        } else {
            values.join(", ")
        };
        texts.insert(name.as_str(), text);
    }
    texts.serialize(out)
}
