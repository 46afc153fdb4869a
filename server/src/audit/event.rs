//! One line of the record. The names of its fields are stored.

use std::net::IpAddr;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// Something that was done or refused. It never holds content, a digest or a token.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AuditEvent {
    /// RFC 3339 in UTC, with microseconds. So the texts sort as the times do.
    pub time: String,
    /// Such as `cert:web1`, or `local:root` for a command. `None` for a stranger.
    pub who: Option<String>,
    /// Of the caller's certificate.
    pub serial: Option<String>,
    pub action: String,
    pub path: Option<String>,
    /// Where a copy or a move of `path` went.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// Where a copy or a move to `path` came from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The name or serial of a certificate, the ID of a link, or the number of a version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<IpAddr>,
    /// As in HTTP. `None` if the outcome is not known. It is the last field, and is filled in later.
    pub status: Option<u16>,
}

/// What a line without a status ends with.
pub(super) const OPEN_END: &[u8] = b"null}\n";

impl AuditEvent {
    /// Appends its line, with the present time.
    pub(super) fn write_to(&mut self, lines: &mut Vec<u8>) {
        self.time = timestamp(SystemTime::now());
        serde_json::to_writer(&mut *lines, self).expect("it is plain data");
        lines.push(b'\n');
    }
}

pub(super) fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time.max(SystemTime::UNIX_EPOCH)).to_string()
}
