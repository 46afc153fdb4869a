//! `wait_for_host`: trying again while a new machine starts.

use std::time::Duration;

use tokio::time::{Instant, sleep};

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
    let mut pause = FIRST_PAUSE;
    loop {
        let mut error = match open().await {
            Err(error) if error.is_temporary() || error.is_refused_login() => error,
            outcome => return outcome,
        };
        let Some(limit) = limit else {
            error.advice += " If the machine is still starting, set wait_for_host.";
            return Err(error);
        };
        let Some(left) = limit.checked_sub(start.elapsed()) else {
            let limit = humantime::format_duration(limit);
            let cause = format!("{error}, still after the {limit} of wait_for_host");
            return Err(Error::new(cause, error.advice));
        };
        sleep(pause.min(left)).await;
        pause = MAX_PAUSE.min(pause * 2);
    }
}
