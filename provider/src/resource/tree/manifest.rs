//! What a tree stores. The field names are part of the stored format.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use davkeep_disk::versioned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::framework::{Attr, Result};
use crate::remote::RemotePath;
use crate::resource::stored;

/// Format 1 has only `files`, `unconfirmed` and `directories`.
const MANIFEST_FORMAT: u32 = 2;
const PRIVATE_FORMAT: u32 = 1;

/// Stands in `digest` for the content of a file that someone else has written.
const EDITED: &str = "edited";

/// The hex SHA-256 of each file, by its path in the tree.
pub(super) type Digests = BTreeMap<RemotePath, String>;

/// The mode of each file that is not 0644.
pub(super) type Modes = BTreeMap<RemotePath, u32>;

/// What we have put on the host. Every digest in it comes from the source, never from the host.
///
/// It is in an attribute, because Terraform drops the private state of a tainted object.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub(super) files: Digests,
    /// Uploads that failed or were stopped. Each is ours if the host has that content.
    pub(super) unconfirmed: Digests,
    /// The directories that were not there before.
    pub(super) directories: BTreeSet<RemotePath>,
    /// `None` if no mode has been copied yet.
    #[serde(default)]
    pub(super) modes: Option<Modes>,
    /// Those of `files` that the host no longer has as we wrote them.
    #[serde(default)]
    pub(super) drift: BTreeMap<RemotePath, Drift>,
    /// Those of `files` that the last refresh found claimed by another resource.
    #[serde(default)]
    pub(super) shared: BTreeSet<RemotePath>,
    /// A copy has begun and not ended, so `files` may be a mix of two sources.
    #[serde(default)]
    pub(super) unfinished: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Drift {
    Edited,
    Missing,
}

/// Terraform may drop this, so no file's safety rests on it alone.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct PrivateState {
    /// The ETags of the contents that the manifest names. An edited file has none, because some
    /// servers derive it from the content.
    pub(super) versions: BTreeMap<RemotePath, String>,
    /// The apply must look at the host. The last refresh could not, because the endpoint was not
    /// known yet. Or it met another object, whose delete may come first.
    pub(super) unverified: bool,
    /// Set by the plan of a create, for the delete that may come before it.
    pub(super) successor_url: Option<String>,
    /// Set by a plan. It tells this tree's claims from others, in a second plan and at apply.
    #[serde(default)]
    pub(super) owner: Option<u64>,
    /// Set by the plan of a delete: the files that another resource has claimed.
    #[serde(default)]
    pub(super) shared: BTreeSet<RemotePath>,
}

impl Manifest {
    pub(super) fn decode(attribute: &Attr<String>) -> Result<Self> {
        let json = attribute.as_deref().unwrap_or_default();
        stored::read(json.as_bytes(), MANIFEST_FORMAT)
    }

    pub(super) fn encode(&self) -> Attr<String> {
        Attr::Known(versioned::write(self, MANIFEST_FORMAT))
    }

    /// Whether nothing has been put on the host.
    pub(super) fn is_empty(&self) -> bool {
        self.files.is_empty() && self.unconfirmed.is_empty() && self.directories.is_empty()
    }

    /// Every file that is ours, or may be.
    pub(super) fn paths(&self) -> impl Iterator<Item = &RemotePath> {
        let unconfirmed = self.unconfirmed.keys();
        let new = unconfirmed.filter(|path| !self.files.contains_key(path));
        self.files.keys().chain(new)
    }

    pub(super) fn mode(&self, path: &RemotePath) -> Option<u32> {
        self.modes.as_ref()?.get(path).copied()
    }

    pub(super) fn set_mode(&mut self, path: &RemotePath, mode: Option<u32>) {
        match (&mut self.modes, mode) {
            (Some(modes), Some(mode)) => modes.insert(path.clone(), mode),
            (Some(modes), None) => modes.remove(path),
            (None, _) => None,
        };
    }

    /// Whether `digest` is that of something that we have sent to `path`.
    pub(super) fn has_sent(&self, path: &RemotePath, digest: &String) -> bool {
        self.files.get(path) == Some(digest) || self.unconfirmed.get(path) == Some(digest)
    }

    /// Records that the host has this content of ours.
    pub(super) fn confirm(&mut self, path: RemotePath, digest: String) {
        self.unconfirmed.remove(&path);
        self.drift.remove(&path);
        self.files.insert(path, digest);
    }

    /// Records that the host has no content of ours at `path`.
    pub(super) fn mark(&mut self, path: RemotePath, drift: Drift) {
        self.unconfirmed.remove(&path);
        if self.files.contains_key(&path) {
            self.drift.insert(path, drift);
        }
    }

    pub(super) fn forget(&mut self, path: &RemotePath) {
        self.files.remove(path);
        self.unconfirmed.remove(path);
        self.drift.remove(path);
        self.shared.remove(path);
        self.set_mode(path, None);
    }

    /// The tree's `digest`, for what the host has.
    pub(super) fn digest(&self) -> String {
        let files = self.files.iter();
        digest_of(
            files.filter_map(|(path, digest)| match self.drift.get(path) {
                None => Some((path, digest.as_str())),
                Some(Drift::Edited) => Some((path, EDITED)),
                Some(Drift::Missing) => None,
            }),
        )
    }
}

impl PrivateState {
    /// A failed apply leaves behind what its plan has set.
    pub(super) fn without_plan(self) -> Self {
        Self {
            versions: self.versions,
            unverified: self.unverified,
            ..Self::default()
        }
    }

    pub(super) fn set_version(&mut self, path: &RemotePath, version: Option<String>) {
        match version {
            Some(version) => self.versions.insert(path.clone(), version),
            None => self.versions.remove(path),
        };
    }

    pub(super) fn decode(private: &[u8]) -> Result<Self> {
        stored::read(private, PRIVATE_FORMAT)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        versioned::write(self, PRIVATE_FORMAT).into_bytes()
    }
}

pub(super) fn digest_of<'a>(
    files: impl IntoIterator<Item = (&'a RemotePath, impl Display)>,
) -> String {
    let mut hasher = Sha256::new();
    for (path, digest) in files {
        hasher.update(format!("{digest} {path}\n"));
    }
    hex::encode(hasher.finalize())
}
