//! The JSON of [`routes::LINKS`](crate::routes::LINKS).

use serde::{Deserialize, Serialize};

use crate::network::{Mac, Network};

/// The body of a POST, which makes a link. A PATCH, which extends one, reads only `ttl`.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LinkRequest {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub path: String,
    pub ttl: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uses: Option<u32>,
    /// Puts the token into the URL, for a client that cannot send a header.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_url: bool,
    /// The machine that may fetch the link's pointer over plain HTTP. It needs `from`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mac: Option<Mac>,
    /// Only these addresses may use the link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Network>,
    /// It has no effect. The provider of 0.1 sends it, and is upgraded after the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
}

/// The body of a DELETE, which may be left out.
#[derive(Default, Serialize, Deserialize)]
pub struct RevokeRequest {
    /// With the token, it does not matter who made the link.
    pub token: Option<String>,
}

/// A link as the server describes it. The server does not keep the token.
#[derive(Debug, Serialize, Deserialize)]
pub struct Link {
    pub id: String,
    /// `None` while the server has no boot listener.
    pub url: Option<String>,
    pub path: String,
    pub creator: String,
    /// How many fetches are left.
    pub uses: u32,
    pub status: LinkStatus,
    /// Why the link is dead.
    pub reason: Option<String>,
    /// RFC 3339.
    pub expires: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mac: Option<Mac>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Network>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkStatus {
    Live,
    Dead,
}

/// The reply to a POST, which makes or rearms a link. It is the only one that holds the token.
#[derive(Serialize, Deserialize)]
pub struct NewLink {
    #[serde(flatten)]
    pub link: Link,
    pub token: String,
    /// The Ignition config that sends a machine to the link.
    pub pointer: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}
