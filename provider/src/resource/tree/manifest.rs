//! What a tree stores. The field names are part of the stored format.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::framework::{Attr, Diagnostic, Result};
use crate::remote::RemotePath;

const FORMAT: u32 = 1;

/// The hex SHA-256 of each file, by its path in the tree.
pub(super) type Digests = BTreeMap<RemotePath, String>;

/// What we have put on the host.
///
/// It is in an attribute, because Terraform drops the private state of a tainted object.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub(super) files: Digests,
    /// New files whose upload failed or was stopped. Each is ours if the host has that content.
    pub(super) unconfirmed: Digests,
    /// The directories that were not there before.
    pub(super) directories: BTreeSet<RemotePath>,
}

/// Losing this costs only downloads.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct PrivateState {
    /// The ETags of the contents that the manifest names.
    pub(super) versions: BTreeMap<RemotePath, String>,
    /// The last refresh could not ask the host, because the endpoint was not known yet.
    pub(super) unverified: bool,
    /// Set by the plan of a create, for the delete that may come before it.
    pub(super) successor_url: Option<String>,
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

#[derive(Serialize)]
struct Stored<'a, T> {
    format: u32,
    #[serde(flatten)]
    content: &'a T,
}

impl Manifest {
    pub(super) fn decode(attribute: &Attr<String>) -> Result<Self> {
        decode(attribute.as_deref().unwrap_or_default().as_bytes())
    }

    pub(super) fn encode(&self) -> Attr<String> {
        Attr::Known(encode(self))
    }
}

impl PrivateState {
    pub(super) fn set_version(&mut self, path: &RemotePath, version: Option<String>) {
        match version {
            Some(version) => self.versions.insert(path.clone(), version),
            None => self.versions.remove(path),
        };
    }

    pub(super) fn decode(private: &[u8]) -> Result<Self> {
        decode(private)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        encode(self).into_bytes()
    }
}

pub(super) fn digest_of(files: &Digests) -> String {
    let mut hasher = Sha256::new();
    for (path, digest) in files {
        hasher.update(format!("{digest} {path}\n"));
    }
    hex::encode(hasher.finalize())
}

fn encode(content: &impl Serialize) -> String {
    let stored = Stored {
        format: FORMAT,
        content,
    };
    serde_json::to_string(&stored).expect("it is plain data")
}

fn decode<T: Default + DeserializeOwned>(stored: &[u8]) -> Result<T> {
    if stored.is_empty() {
        return Ok(T::default());
    }
    let damaged = |_| {
        Diagnostic::error(
            "this tree's state is damaged",
            "Remove it with `terraform state rm`, and apply again.",
        )
    };
    match serde_json::from_slice(stored).map_err(damaged)? {
        Header { format: FORMAT } => serde_json::from_slice(stored).map_err(damaged),
        Header { format } => Err(Diagnostic::error(
            format!(
                "this tree's state has format {format}, and this provider knows format {FORMAT}"
            ),
            "The state was left as it is. Upgrade the provider.",
        )),
    }
}
