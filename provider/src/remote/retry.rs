//! The timeouts and the retry policy, which all back ends share.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};

use super::error::{Result, Retry};

/// If a host asks for a longer pause than this, the operation fails at once.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

/// How long to wait for a host, and how often to try again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    pub(crate) connect: Duration,
    /// How long a transfer may make no progress.
    pub(crate) idle: Duration,
    pub(crate) max_retries: usize,
}

/// Runs `attempt`, and runs it again after each temporary failure, up to `max_retries` times.
///
/// The pause starts at 0.2 s and doubles each time. It is longer if the host asks for that.
pub(super) async fn with_retries<T, F: Future<Output = Result<T>>>(
    max_retries: usize,
    attempt: impl FnMut() -> F,
) -> Result<T> {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(200))
        .with_max_delay(Duration::from_secs(10))
        .with_max_times(max_retries)
        .with_jitter();
    attempt
        .retry(backoff)
        .adjust(|error, pause| match error.retry {
            Retry::Never => None,
            Retry::Soon => pause,
            Retry::After(requested) if requested > MAX_RETRY_AFTER => None,
            Retry::After(requested) => pause.map(|pause| pause.max(requested)),
        })
        .await
}
