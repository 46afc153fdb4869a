//! The state of a folder, as davkeep tells it to an agent: all its files, in one reply.
//!
//! It answers a PROPFIND that accepts [`MEDIA_TYPE`]. Other servers ignore that, and send XML.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const MEDIA_TYPE: &str = "application/vnd.davkeep.folder+json";

/// Its version is the reply's ETag. All paths start from the folder.
#[derive(Default, Serialize, Deserialize)]
pub struct FolderState {
    /// Each file's ETag.
    pub files: BTreeMap<String, String>,
    /// Why the status is 403, 404 or 409. The folder then has no files for this caller.
    pub reason: Option<String>,
}

/// As the body of such a PROPFIND, it asks which of these absences were meant. The reply has those.
#[derive(Serialize, Deserialize)]
pub struct Absent {
    pub absent: Vec<String>,
}
