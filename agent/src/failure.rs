//! Says what a failure means for a host, and paces the attempts at something that keeps failing.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use davkeep_client::{Error, TlsFailure};

pub(crate) const FIRST_DELAY: Duration = Duration::from_secs(1);

/// No whole reply came.
#[derive(Debug, thiserror::Error)]
#[error("{cause}; {advice}")]
pub(crate) struct ConnectionError {
    cause: String,
    pub(crate) advice: &'static str,
    /// The connection is still open, and nothing comes through it.
    pub(crate) is_silent: bool,
}

/// Logs each cause once.
pub(crate) struct Failures {
    last_cause: Option<String>,
    policy: ExponentialBuilder,
    delays: ExponentialBackoff,
}

/// A failure of the connection becomes a [`ConnectionError`], and a refusal a `Refusal`.
pub(crate) fn explain(error: Error) -> anyhow::Error {
    let cause = error.to_string();
    let is_silent = matches!(error, Error::Idle(_));
    let advice = match error {
        Error::Refused(refusal) => return anyhow::Error::from(*refusal),
        Error::Compressed(_) | Error::TooLarge(_) | Error::NotDavkeep(_) => return error.into(),
        Error::Tls(TlsFailure::ClientRevoked) => "enrol again with a new invitation",
        Error::Tls(TlsFailure::ClientExpired | TlsFailure::ClientRefused) => {
            "if the server's log shows that the certificate or its CA has ended, enrol again with \
             a new invitation"
        }
        Error::Tls(TlsFailure::UnknownCa) => {
            "if the CA that this host knows was retired, enrol with a new invitation"
        }
        Error::Tls(_) => "check this host's clock, and the server's `--url`",
        _ => "check that the server runs and can be reached, and try again",
    };
    ConnectionError {
        cause,
        advice,
        is_silent,
    }
    .into()
}

impl Failures {
    pub(crate) fn new(longest_delay: Duration) -> Self {
        let policy = ExponentialBuilder::new()
            .with_min_delay(FIRST_DELAY)
            .with_max_delay(longest_delay)
            .without_max_times();
        Self {
            last_cause: None,
            policy,
            delays: policy.build(),
        }
    }

    /// Returns how long to wait before the next attempt.
    pub(crate) fn add(&mut self, error: &anyhow::Error) -> Duration {
        let cause = one_line(error);
        if self.last_cause.as_ref() != Some(&cause) {
            tracing::warn!("{cause}");
            self.last_cause = Some(cause);
        }
        with_jitter(self.delays.next().unwrap_or(FIRST_DELAY))
    }

    /// Call it after a success. Returns whether the attempt before had failed.
    pub(crate) fn clear(&mut self) -> bool {
        self.delays = self.policy.build();
        self.last_cause.take().is_some()
    }
}

/// Hosts that lost the server at the same moment should not all come back at the same moment.
pub(crate) fn with_jitter(delay: Duration) -> Duration {
    delay.mul_f64(rand::random_range(0.5..1.0))
}

pub(crate) fn one_line(error: &anyhow::Error) -> String {
    format!("{error:#}").replace(char::is_control, " ")
}
