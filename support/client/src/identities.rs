//! The JSON of [`routes::IDENTITIES`](crate::routes::IDENTITIES).
//!
//! An identity is one enrolment: an invitation, and every certificate that comes of it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// The body of a POST, which makes an invitation.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InviteRequest {
    pub name: String,
    #[serde(default)]
    pub groups: BTreeSet<String>,
    /// How long the invitation is good for. The default is an hour.
    pub ttl: Option<String>,
}

/// The body of a PATCH.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GroupsRequest {
    pub groups: BTreeSet<String>,
}

/// What a host says of its key for sealed files.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecipientRequest {
    pub recipient: String,
}

/// The body of a DELETE, which may be left out.
#[derive(Default, Serialize, Deserialize)]
pub struct RevokeIdentityRequest {
    /// With the name, the server can revoke an identity that a restore made it forget.
    pub name: Option<String>,
}

/// The reply to a DELETE.
#[derive(Serialize, Deserialize)]
pub struct RevokedIdentity {
    /// The identity's ID.
    pub revoked: String,
}

/// All that a host needs in order to enrol. It has no `Debug`, because of the token.
#[derive(Serialize, Deserialize)]
pub struct Invitation {
    pub name: String,
    pub token: String,
    /// The mTLS listener, without a final slash.
    pub url: String,
    /// The base of EST on the boot listener.
    pub enroll_url: String,
    /// The CAs to trust, as PEM.
    pub ca: String,
    /// RFC 3339.
    pub expires: String,
    /// The identity's ID, which its certificates carry.
    pub id: Option<String>,
}

/// An identity as the server describes it. The server does not keep the token.
#[derive(Debug, Serialize, Deserialize)]
pub struct Identity {
    pub id: String,
    pub name: String,
    /// Those of the invitation. `[groups]` in the server's configuration can add more.
    pub groups: BTreeSet<String>,
    pub creator: String,
    /// Whether a host has used the invitation.
    pub enrolled: bool,
    #[serde(default)]
    pub revoked: bool,
    /// Why no host can use this identity any more, or `None` if one can. It is a clause such as
    /// "it is revoked".
    pub ended: Option<String>,
    /// When the certificate ends. Until a host has enrolled, when the invitation does. RFC 3339.
    pub expires: String,
    /// The host's age public key, from when it has sent one until it is revoked.
    pub recipient: Option<String>,
    /// That key once it is revoked, so that a client can refuse to seal to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revoked_recipient: Option<String>,
}

impl Identity {
    /// Whether a host has enrolled, and can still connect.
    pub fn has_live_host(&self) -> bool {
        self.enrolled && self.ended.is_none()
    }
}

/// The reply to a POST. It is the only one that holds the token.
#[derive(Serialize, Deserialize)]
pub struct NewIdentity {
    #[serde(flatten)]
    pub identity: Identity,
    pub invitation: Invitation,
}
