use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::access::Caller;
use crate::store::StorePath;

const TOKEN_PREFIX: &str = "urn:uuid:";

/// The names of its fields are stored in the state folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Lock {
    pub(crate) token: String,
    pub(crate) path: StorePath,
    pub(crate) is_folder: bool,
    pub(crate) holder: Caller,
    /// The `owner` element, as the client sent it.
    pub(crate) owner: String,
    pub(crate) shared: bool,
    /// It also covers everything below its path.
    pub(crate) deep: bool,
    #[serde(with = "humantime_serde")]
    pub(crate) expires: SystemTime,
}

impl Lock {
    pub(crate) fn new_token() -> String {
        let uuid = uuid::Builder::from_random_bytes(rand::random()).into_uuid();
        format!("{TOKEN_PREFIX}{uuid}")
    }

    pub(super) fn covers(&self, path: &StorePath) -> bool {
        if self.deep {
            self.path.contains(path)
        } else {
            self.path == *path
        }
    }

    /// Whether the two cannot cover the same thing.
    pub(super) fn excludes(&self, other: &Self) -> bool {
        !(self.shared && other.shared)
    }

    pub(super) fn is_live(&self) -> bool {
        self.expires > SystemTime::now()
    }

    /// The UUID in its token, which names its file.
    pub(super) fn id(&self) -> &str {
        self.token.trim_start_matches(TOKEN_PREFIX)
    }
}
