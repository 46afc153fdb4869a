//! The private state of a link or an identity: the server that made it, and so can revoke it.

use serde_json::{Value, json};

use crate::endpoint::Place;

pub(super) fn encode(place: &Place) -> Vec<u8> {
    let private = json!({ "format": 1, "server": place.origin });
    private.to_string().into()
}

/// Returns the server's origin.
pub(super) fn decode(private: &[u8]) -> Option<String> {
    let private: Value = serde_json::from_slice(private).ok()?;
    Some(private.get("server")?.as_str()?.to_owned())
}
