//! When to ask the CA next: about a renewal (RFC 9773), or after an attempt that failed.

use std::ops::Range;
use std::time::{Duration, SystemTime};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
/// The longest `Retry-After` that we obey. The longest of Let's Encrypt's limits lasts a week.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(7 * 86_400);

/// When the CA suggests that we renew one certificate.
pub(super) struct RenewalInfo {
    pub(super) window: Range<SystemTime>,
    /// How soon the CA wants to be asked again.
    pub(super) retry_after: Duration,
}

/// When to check the certificate again. It is `None` if it is time to renew.
///
/// `due` is our own date for the renewal. The CA can bring it forward, but cannot postpone it.
pub(super) fn next_check(
    mut due: SystemTime,
    info: Option<RenewalInfo>,
    now: SystemTime,
) -> Option<SystemTime> {
    let mut interval = 6 * HOUR;
    if let Some(info) = info
        && !info.window.is_empty()
    {
        due = due.min(info.window.start);
        interval = info.retry_after.clamp(MINUTE, 24 * HOUR);
    }
    if now >= due {
        return None;
    }
    Some(due.min(now + interval))
}

/// Counts the failures since the last success.
///
/// A CA that is down is tried again soon. Refusals count against a rate limit, often five an hour,
/// so they have a counter of their own and longer pauses.
#[derive(Default)]
pub(super) struct Backoff {
    outages: u32,
    refusals: u32,
}

pub(super) struct FailedAttempt {
    pub(super) was_refused: bool,
    /// The pause that the CA asked for.
    pub(super) retry_after: Option<Duration>,
    /// How long our certificate is still valid, if we have one.
    pub(super) life_left: Option<Duration>,
}

impl Backoff {
    pub(super) fn is_first_try(&self) -> bool {
        self.outages == 0 && self.refusals == 0
    }

    /// Counts one more failure, and returns the pause before the next attempt.
    pub(super) fn next_pause(&mut self, attempt: &FailedAttempt) -> Duration {
        let pause = if attempt.was_refused {
            self.refusals += 1;
            exponential(15 * SECOND, 4, self.refusals).min(6 * HOUR)
        } else {
            self.outages += 1;
            exponential(SECOND, 2, self.outages).min(10 * MINUTE)
        };
        let pause = match attempt.life_left {
            None => pause,
            Some(Duration::ZERO) => pause.min(15 * MINUTE),
            // This leaves time for several attempts before the certificate expires.
            Some(life_left) => pause.min(MINUTE.max(life_left / 4)),
        };
        let retry_after = attempt.retry_after.unwrap_or_default();
        pause.max(retry_after.min(MAX_RETRY_AFTER))
    }
}

/// The pause is `first` after one failure, and grows by `factor` with each further one.
fn exponential(first: Duration, factor: u32, failures: u32) -> Duration {
    first.saturating_mul(factor.saturating_pow(failures - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ca_brings_a_renewal_forward_and_says_when_to_ask_again() {
        let at = |hours: u32| SystemTime::UNIX_EPOCH + HOUR * hours;
        let next = |window: Range<SystemTime>, retry_after: Duration| {
            let info = RenewalInfo {
                window,
                retry_after,
            };
            next_check(at(100), Some(info), at(10))
        };
        assert_eq!(next(at(9)..at(20), HOUR), None);
        assert_eq!(next(at(12)..at(20), 5 * HOUR), Some(at(12)));
        assert_eq!(next(at(50)..at(60), HOUR), Some(at(11)));
        assert_eq!(next(at(50)..at(60), Duration::ZERO), Some(at(10) + MINUTE));
        assert_eq!(next(at(50)..at(60), 99 * HOUR), Some(at(34)));
        assert_eq!(next(at(9)..at(9), HOUR), Some(at(16)));
        assert_eq!(next_check(at(10), None, at(10)), None);
    }

    const OUTAGE: FailedAttempt = FailedAttempt {
        was_refused: false,
        retry_after: None,
        life_left: None,
    };
    const REFUSAL: FailedAttempt = FailedAttempt {
        was_refused: true,
        ..OUTAGE
    };

    /// The pause after `count` failures like `earlier`, and then `last`.
    fn pause_after(count: usize, earlier: &FailedAttempt, last: &FailedAttempt) -> Duration {
        let mut backoff = Backoff::default();
        for _ in 0..count {
            backoff.next_pause(earlier);
        }
        backoff.next_pause(last)
    }

    #[test]
    fn outages_do_not_lengthen_the_pause_after_a_refusal() {
        assert_eq!(pause_after(50, &OUTAGE, &OUTAGE), 10 * MINUTE);
        assert_eq!(pause_after(50, &OUTAGE, &REFUSAL), 15 * SECOND);
        assert_eq!(pause_after(50, &REFUSAL, &REFUSAL), 6 * HOUR);
        assert_eq!(pause_after(50, &REFUSAL, &OUTAGE), SECOND);
    }

    #[test]
    fn a_certificate_near_its_end_shortens_the_pause_unless_the_ca_asks_for_more() {
        let expiring = FailedAttempt {
            life_left: Some(2 * HOUR),
            ..REFUSAL
        };
        assert_eq!(pause_after(50, &REFUSAL, &expiring), 30 * MINUTE);

        let expired = FailedAttempt {
            life_left: Some(Duration::ZERO),
            ..REFUSAL
        };
        assert_eq!(pause_after(50, &REFUSAL, &expired), 15 * MINUTE);

        let rate_limited = FailedAttempt {
            retry_after: Some(HOUR),
            ..expiring
        };
        assert_eq!(pause_after(50, &REFUSAL, &rate_limited), HOUR);

        let maintenance = FailedAttempt {
            retry_after: Some(HOUR),
            ..OUTAGE
        };
        assert_eq!(pause_after(0, &OUTAGE, &maintenance), HOUR);
    }
}
