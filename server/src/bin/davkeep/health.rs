//! `davkeep health`, for a container that has no curl.

use std::path::Path;

use anyhow::Result;

use crate::admin::{connect, print_json};

/// A degraded server still serves, and a restart would not mend it. So that is no failure.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn health(state: &Path) -> Result<()> {
    print_json(&connect(state)?.health().await?)
}
