//! Paces the attempts at something that keeps failing, and logs each cause once.

use std::time::Duration;

pub(crate) const FIRST_DELAY: Duration = Duration::from_secs(1);

pub(crate) struct Failures {
    last_cause: Option<String>,
    delay: Duration,
    longest_delay: Duration,
}

impl Failures {
    pub(crate) fn new(longest_delay: Duration) -> Self {
        Self {
            last_cause: None,
            delay: FIRST_DELAY,
            longest_delay,
        }
    }

    /// Returns how long to wait before the next attempt.
    pub(crate) fn add(&mut self, error: &anyhow::Error) -> Duration {
        let cause = format!("{error:#}").replace(char::is_control, " ");
        if self.last_cause.as_ref() != Some(&cause) {
            tracing::warn!("{cause}");
            self.last_cause = Some(cause);
        }
        let delay = self.delay;
        self.delay = self.longest_delay.min(delay * 2);
        with_jitter(delay)
    }

    /// Call it after a success. Returns whether the attempt before had failed.
    pub(crate) fn clear(&mut self) -> bool {
        self.delay = FIRST_DELAY;
        self.last_cause.take().is_some()
    }
}

/// Hosts that lost the server at the same moment should not all come back at the same moment.
pub(crate) fn with_jitter(delay: Duration) -> Duration {
    delay.mul_f64(rand::random_range(0.5..1.0))
}
