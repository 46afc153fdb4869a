//! How long to wait after a round that failed.

use std::time::Duration;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
/// The longest of Let's Encrypt's limits lasts a week.
const LONGEST_REQUEST: Duration = Duration::from_secs(7 * 86_400);

/// The failures since the last success. A CA that is down is tried again soon. Refusals count against a limit, often
/// five an hour, so they are counted apart.
#[derive(Default)]
pub(super) struct Failures {
    outages: u32,
    refusals: u32,
}

pub(super) struct Attempt {
    pub(super) was_refused: bool,
    /// What the CA's `Retry-After` asked for.
    pub(super) requested: Option<Duration>,
    /// What is left of the certificate that we have, if we have one.
    pub(super) life_left: Option<Duration>,
}

impl Failures {
    pub(super) fn is_empty(&self) -> bool {
        self.outages == 0 && self.refusals == 0
    }

    /// Counts one more, and returns the pause.
    pub(super) fn add(&mut self, attempt: &Attempt) -> Duration {
        let (count, first, factor, longest) = if attempt.was_refused {
            (&mut self.refusals, Duration::from_secs(15), 4u32, 6 * HOUR)
        } else {
            (&mut self.outages, Duration::from_secs(1), 2, 10 * MINUTE)
        };
        let pause = first
            .saturating_mul(factor.saturating_pow(*count))
            .min(longest);
        *count += 1;
        let pause = match attempt.life_left {
            None => pause,
            Some(Duration::ZERO) => pause.min(15 * MINUTE),
            // So that several tries come before the end.
            Some(left) => pause.min(MINUTE.max(left / 4)),
        };
        pause.max(attempt.requested.unwrap_or_default().min(LONGEST_REQUEST))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTAGE: Attempt = Attempt {
        was_refused: false,
        requested: None,
        life_left: None,
    };
    const REFUSAL: Attempt = Attempt {
        was_refused: true,
        ..OUTAGE
    };

    fn after(count: usize, earlier: &Attempt, last: &Attempt) -> Duration {
        let mut failures = Failures::default();
        (0..count).for_each(|_| _ = failures.add(earlier));
        failures.add(last)
    }

    #[test]
    fn outages_do_not_lengthen_the_pause_after_a_refusal() {
        assert_eq!(after(50, &OUTAGE, &OUTAGE), 10 * MINUTE);
        assert_eq!(after(50, &OUTAGE, &REFUSAL), Duration::from_secs(15));
        assert_eq!(after(50, &REFUSAL, &REFUSAL), 6 * HOUR);
        assert_eq!(after(50, &REFUSAL, &OUTAGE), Duration::from_secs(1));
    }

    #[test]
    fn a_certificate_near_its_end_shortens_the_pause_unless_the_ca_asks_for_more() {
        let ending = Attempt {
            life_left: Some(2 * HOUR),
            ..REFUSAL
        };
        assert_eq!(after(50, &REFUSAL, &ending), 30 * MINUTE);
        assert_eq!(
            after(
                50,
                &REFUSAL,
                &Attempt {
                    life_left: Some(Duration::ZERO),
                    ..REFUSAL
                }
            ),
            15 * MINUTE
        );
        assert_eq!(
            after(
                50,
                &REFUSAL,
                &Attempt {
                    requested: Some(HOUR),
                    ..ending
                }
            ),
            HOUR
        );
        assert_eq!(
            after(
                0,
                &OUTAGE,
                &Attempt {
                    requested: Some(HOUR),
                    ..OUTAGE
                }
            ),
            HOUR
        );
    }
}
