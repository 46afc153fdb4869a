//! The JSON of [`routes::RESTORE`](crate::routes::RESTORE).

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RestoreRequest {
    pub path: String,
    pub version: u64,
}
