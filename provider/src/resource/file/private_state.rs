//! A file's private state, with the step of its plan. The names are part of the stored format.

use std::collections::BTreeMap;
use std::ops::Not;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use davkeep_client::routes::OPAQUE_ETAG_START;
use davkeep_disk::versioned;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::model::FileModel;
use crate::digest::{Digest, Key};
use crate::framework::{Diagnostic, Result};
use crate::remote::{CLEANUP_TASKS, Probe, Sha512};
use crate::resource::stored;

/// Format 1 is format 2 without keyed digests, so it is read as it is.
const FORMAT: u32 = 2;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct PrivateState {
    /// The digest of what we last wrote, or found at import.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) digest: Option<Digest>,
    /// For a sealed file, the digest of the secret inside. It is always salted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) secret_digest: Option<Digest>,
    /// The ETag of the content that has this digest. Beside any but a plain digest it is kept only
    /// if it is opaque, because some servers derive it from the content.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) version: Option<Version>,
    /// The host's time for that content. It is kept for tracked inline content without a key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) modified: Option<String>,
    /// The key for a keyed digest, once the host has given it. It is never stored.
    #[serde(skip)]
    pub(super) key: Option<Key>,
    /// Set from an import until the first apply.
    #[serde(skip_serializing_if = "Not::not")]
    pub(super) imported: bool,
    /// The last refresh could not ask the host, because the endpoint was not known yet.
    #[serde(skip_serializing_if = "Not::not")]
    pub(super) unverified: bool,
    /// The file on the host may never have been ours: the endpoint has changed, or the create failed.
    #[serde(skip_serializing_if = "Not::not")]
    pub(super) foreign: bool,
    /// Another stored object keeps this file, so a delete of this one leaves it.
    #[serde(skip_serializing_if = "Not::not")]
    pub(super) shared: bool,
    /// From the first plan of a replacement to the second: where the new file may be too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) replaced_url: Option<String>,
    /// From a plan to its apply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) step: Option<Step>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Version {
    pub(super) url: String,
    pub(super) etag: String,
}

/// What the Go provider stores. It is the base64 of JSON that has the same key again.
#[derive(Deserialize)]
struct GoState {
    content_hash: Option<String>,
    /// It has none.
    format: Option<IgnoredAny>,
}

impl PrivateState {
    pub(super) fn decode(private: &[u8]) -> Result<Self> {
        let Ok(GoState {
            content_hash,
            format: None,
        }) = serde_json::from_slice(private)
        else {
            return stored::read(private, FORMAT);
        };
        let damaged = || {
            let advice = "Remove it with `terraform state rm`, and import it again.";
            Diagnostic::error("this file's digest is damaged", advice)
        };
        let digest = content_hash.map(|hash| decode_go_digest(&hash).ok_or_else(damaged));
        Ok(Self {
            digest: digest.transpose()?,
            ..Self::default()
        })
    }

    pub(super) fn encode(mut self) -> Vec<u8> {
        if !matches!(self.digest, Some(Digest::Plain(_))) {
            self.version
                .take_if(|version| !version.etag.starts_with(OPAQUE_ETAG_START));
        }
        versioned::write(&self, FORMAT).into()
    }

    pub(super) fn without_step(self) -> Self {
        Self {
            step: None,
            replaced_url: None,
            ..self
        }
    }

    /// Whether there is a digest, and it is the digest of that content.
    pub(super) async fn digest_matches(&self, content: &Sha512) -> bool {
        match &self.digest {
            Some(digest) => digest.matches(content, self.key).await,
            None => false,
        }
    }

    /// Whether that is the content which was last written, sealed or not.
    pub(super) async fn secret_matches(&self, content: &Sha512) -> bool {
        match self.secret_digest.as_ref().or(self.digest.as_ref()) {
            Some(digest) => digest.matches(content, self.key).await,
            None => false,
        }
    }

    pub(super) fn is_keyed(&self) -> bool {
        matches!(self.digest, Some(Digest::Keyed(..)))
    }

    /// Whether the digest is keyed, and its key is not at hand.
    pub(super) fn lacks_key(&self) -> bool {
        let digest = self.digest.as_ref();
        digest.is_some_and(|digest| digest.lacks_key(self.key))
    }

    /// The stored ETag, if it came from `url`.
    pub(super) fn etag(&self, url: &str) -> Option<&str> {
        match &self.version {
            Some(version) if version.url == url => Some(&version.etag),
            _ => None,
        }
    }

    /// The host's times count whole seconds. So the process outlasts this one, and any edit after
    /// the run has another time.
    pub(super) fn set_modified(&mut self, probe: Probe) {
        let modified = probe.modified.filter(|_| probe.digest_key.is_none());
        if modified.is_some() && modified != self.modified {
            CLEANUP_TASKS.spawn(tokio::time::sleep(Duration::from_secs(1)));
        }
        self.modified = modified;
    }

    pub(super) fn set_etag(&mut self, url: &str, etag: Option<String>) {
        self.version = etag.map(|etag| Version {
            url: url.to_owned(),
            etag,
        });
    }
}

/// What a plan has decided, for the apply to obey.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Step {
    /// In a replacement, the delete of the old object gets this too.
    Create(Creation),
    Update(Action),
    /// Compare with the host first. Write the file if it is missing, and otherwise do this.
    Verify(Action),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Action {
    Write,
    /// Write only if the host has other content.
    Repair,
    /// Seal the secret on the host to the planned recipients.
    Reseal,
    KeepContent,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Creation {
    pub(super) target: Target,
    pub(super) overwrite: Overwrite,
    /// If there is none, the delete of a replacement must not go ahead.
    pub(super) has_content: bool,
}

/// Where the new file will be, as far as the plan knows.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Target {
    Url(String),
    /// On the provider's endpoint, which is not known yet.
    Path(String),
    Unknown(Outline),
}

/// What a plan knows of a file whose URL it does not know.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Outline {
    path: Option<String>,
    keepers: BTreeMap<String, String>,
}

/// Which file a write may take the place of.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Overwrite {
    Any,
    /// Only the one with this digest, which is the resource's own.
    Own(Digest),
    /// Only the one with this SHA-256, which a tree has given up.
    OfTree(String),
    Never,
}

impl Target {
    pub(super) fn of(planned: &FileModel) -> Self {
        match (planned.url.known(), path_on_provider(planned)) {
            (Some(url), _) => Self::Url(url.clone()),
            (None, Some(path)) => Self::Path(path),
            (None, None) => Self::Unknown(Outline::of(planned)),
        }
    }

    /// Whether it is the place of this stored file.
    pub(super) fn is_at(&self, stored: &FileModel) -> bool {
        match self {
            Self::Url(url) => stored.url.known() == Some(url),
            Self::Path(path) => path_on_provider(stored).as_ref() == Some(path),
            Self::Unknown(_) => false,
        }
    }

    /// What to claim for it.
    pub(super) fn name(&self) -> Option<&str> {
        match self {
            Self::Url(name) | Self::Path(name) => Some(name),
            Self::Unknown(_) => None,
        }
    }
}

impl Outline {
    fn of(file: &FileModel) -> Self {
        let keepers = file.keepers.known().into_iter().flatten();
        let known = keepers.filter_map(|(key, value)| Some((key.clone(), value.known()?.clone())));
        let path = file.location().remote_path().ok().flatten();
        Self {
            path: path.map(|path| path.to_string()),
            keepers: known.collect(),
        }
    }

    pub(super) fn may_be_at(&self, file: &FileModel) -> bool {
        self.path.is_none() || self.path == Self::of(file).path
    }

    /// Whether the plan may have been for this file.
    pub(super) fn fits(&self, file: &FileModel) -> bool {
        let keepers = Self::of(file).keepers;
        let has = |(key, value): (&String, &String)| keepers.get(key) == Some(value);
        self.may_be_at(file) && self.keepers.iter().all(has)
    }
}

fn decode_go_digest(encoded: &str) -> Option<Digest> {
    let json = STANDARD.decode(encoded).ok()?;
    let inner: GoState = serde_json::from_slice(&json).ok()?;
    Digest::try_from(inner.content_hash?).ok()
}

fn path_on_provider(file: &FileModel) -> Option<String> {
    let location = file.location();
    let path = location.remote_path().ok()??;
    (!location.has_own_endpoint()).then(|| path.to_string())
}
