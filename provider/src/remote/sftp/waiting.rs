//! `wait_for_host`: trying again while a new machine starts.

use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};

use crate::remote::error::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// OpenSSH penalizes a client whose logins fail more often than once in five seconds.
const MAX_PAUSE: Duration = Duration::from_secs(6);

/// Repeats `open` for up to `limit`. A rejected host key always ends the wait.
pub(super) async fn wait_for_host<T, F: Future<Output = Result<T>>>(
    limit: Option<Duration>,
    open: impl Fn() -> F,
) -> Result<T> {
    let start = Instant::now();
    let may_be_starting = |error: &Error| error.is_temporary() || error.is_refused_login();
    let pauses = ExponentialBuilder::new()
        .with_min_delay(FIRST_PAUSE)
        .with_max_delay(MAX_PAUSE)
        .without_max_times();
    let opened = open
        .retry(pauses)
        .when(may_be_starting)
        .adjust(|_, pause| Some(pause?.min(limit?.checked_sub(start.elapsed())?)));
    opened.await.map_err(|mut error| match limit {
        _ if !may_be_starting(&error) => error,
        None => {
            error.advice += " If the machine is still starting, set wait_for_host.";
            error
        }
        Some(limit) => {
            let limit = humantime::format_duration(limit);
            let cause = format!("{error}, still after the {limit} of wait_for_host");
            Error::new(cause, error.advice)
        }
    })
}
