//! The timeouts and the retries, which all back ends share.

use std::time::Duration;

use super::error::{Error, Result};

/// How long to wait for a host, and how often to try again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    pub(crate) connect: Duration,
    /// How long a transfer may make no progress.
    pub(crate) idle: Duration,
    pub(crate) max_retries: usize,
}

/// Runs `attempt`, and runs it again after each temporary failure, up to `max_retries` times.
pub(super) async fn with_retries<T, F: Future<Output = Result<T>>>(
    max_retries: usize,
    attempt: impl FnMut() -> F,
) -> Result<T> {
    davkeep_client::with_retries(max_retries, |error: &Error| error.retry, attempt).await
}
