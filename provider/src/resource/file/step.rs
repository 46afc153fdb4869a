//! What a plan has decided, for the apply to obey.

use std::collections::BTreeMap;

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

fn path_on_provider(file: &FileModel) -> Option<String> {
    let location = file.location();
    let path = location.remote_path().ok()??;
    (!location.has_own_endpoint()).then(|| path.to_string())
}
