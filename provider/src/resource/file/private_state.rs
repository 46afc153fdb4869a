//! A file's private state.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::framework::{Diagnostic, Result};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    /// Of what we last wrote, or found at import.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) digest: Option<Digest>,
    /// The host's name for the version that has this digest. Kept only beside a plain digest, since
    /// some servers derive it from the content.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) version: Option<Version>,
    /// Set from an import until the first apply.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) imported: bool,
    /// The last refresh could not look, because the endpoint was not known yet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) unverified: bool,
    /// The endpoint has changed, and the new one has a file there that we did not write.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) foreign: bool,
    /// Another stored object keeps this file, so a delete of this one leaves it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) shared: bool,
    #[serde(flatten)]
    pub(super) plan: Planned,
}

/// What the plan decided, for the apply to obey. Each plan sets it anew.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Planned {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) write: bool,
    /// Look at the host first, and write the file if it is missing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) verify: bool,
    /// Also write it if that look finds other content.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) repair: bool,
    /// If the file is replaced, its successor has the same place.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) same_place: bool,
    /// The plan is a create that has no content. If it is half of a replacement, the delete must not go ahead.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) lacks_content: bool,
    /// The successor's create may well fail. So the delete leaves the old file, for the create to overwrite.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) leave: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Version {
    pub(super) url: String,
    pub(super) etag: String,
}

/// What is read before the rest, which a newer format may have changed.
#[derive(Deserialize)]
struct Envelope {
    format: Option<u32>,
    /// The Go provider's form: base64 of JSON that holds the digest under this name again.
    content_hash: Option<String>,
}

#[derive(Serialize)]
struct Stored<'a> {
    format: u32,
    #[serde(flatten)]
    record: &'a Record,
}

impl Record {
    pub(super) fn decode(private: &[u8]) -> Result<Self> {
        if private.is_empty() {
            return Ok(Self::default());
        }
        let damaged = || {
            Diagnostic::error(
                "this file's private state is damaged",
                "Remove it with `terraform state rm`, and import it again.",
            )
        };
        match serde_json::from_slice(private).map_err(|_| damaged())? {
            Envelope {
                format: Some(FORMAT),
                ..
            } => serde_json::from_slice(private).map_err(|_| damaged()),
            Envelope {
                format: Some(format),
                ..
            } => Err(Diagnostic::error(
                format!(
                    "this file's private state has format {format}, and this provider knows format {FORMAT}"
                ),
                "The state was left as it is. Upgrade the provider.",
            )),
            Envelope {
                content_hash: Some(inner),
                ..
            } => Ok(Self {
                digest: Some(go_digest(&inner).ok_or_else(damaged)?),
                ..Self::default()
            }),
            Envelope { .. } => Ok(Self::default()),
        }
    }

    pub(super) fn encode(mut self) -> Vec<u8> {
        self.version = self
            .version
            .filter(|_| matches!(self.digest, Some(Digest::Plain(_))));
        serde_json::to_vec(&Stored {
            format: FORMAT,
            record: &self,
        })
        .expect("a record is plain data")
    }

    pub(super) fn unplanned(self) -> Self {
        Self {
            plan: Planned::default(),
            ..self
        }
    }

    /// The stored ETag, if it came from `url`.
    pub(super) fn etag(&self, url: &str) -> Option<&str> {
        self.version
            .as_ref()
            .filter(|version| version.url == url)
            .map(|version| version.etag.as_str())
    }

    pub(super) fn set_etag(&mut self, url: &str, etag: Option<String>) {
        self.version = etag.map(|etag| Version {
            url: url.to_owned(),
            etag,
        });
    }
}

fn go_digest(encoded: &str) -> Option<Digest> {
    serde_json::from_slice::<Envelope>(&STANDARD.decode(encoded).ok()?)
        .ok()?
        .content_hash?
        .try_into()
        .ok()
}
