//! What a plan has decided, for the apply to obey.

use serde::{Deserialize, Serialize};

use super::model::FileModel;
use crate::digest::Digest;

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
    Unknown,
}

/// Which file a write may take the place of.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Overwrite {
    Any,
    /// Only the one with this digest, which is the resource's own.
    Own(Digest),
    Never,
}

impl Target {
    pub(super) fn of(planned: &FileModel) -> Self {
        match (planned.url.known(), path_on_provider(planned)) {
            (Some(url), _) => Self::Url(url.clone()),
            (None, Some(path)) => Self::Path(path),
            (None, None) => Self::Unknown,
        }
    }

    /// Whether it is the place of this stored file.
    pub(super) fn is_at(&self, stored: &FileModel) -> bool {
        match self {
            Self::Url(url) => stored.url.known() == Some(url),
            Self::Path(path) => path_on_provider(stored).as_ref() == Some(path),
            Self::Unknown => false,
        }
    }

    /// What to claim for it.
    pub(super) fn name(&self) -> Option<&str> {
        match self {
            Self::Url(name) | Self::Path(name) => Some(name),
            Self::Unknown => None,
        }
    }
}

fn path_on_provider(file: &FileModel) -> Option<String> {
    let location = file.location();
    let path = location.remote_path().ok()??;
    (!location.has_own_endpoint()).then(|| path.to_string())
}
