//! When to renew, and when to ask the CA about that (RFC 9773).

use std::ops::Range;
use std::time::{Duration, SystemTime};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// What a CA says about one certificate.
pub(super) struct Advice {
    pub(super) window: Range<SystemTime>,
    pub(super) ask_again_in: Duration,
}

/// When to look again; `None` if it is time to renew. `due` is our own date, which the CA can only bring forward.
pub(super) fn next_look(
    due: SystemTime,
    advice: Option<Advice>,
    now: SystemTime,
) -> Option<SystemTime> {
    let (due, pause) = match advice.filter(|advice| !advice.window.is_empty()) {
        Some(advice) => (
            due.min(advice.window.start),
            advice.ask_again_in.clamp(MINUTE, 24 * HOUR),
        ),
        None => (due, 6 * HOUR),
    };
    (now < due).then(|| due.min(now + pause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ca_brings_a_renewal_forward_and_says_when_to_ask_again() {
        let at = |hours: u32| SystemTime::UNIX_EPOCH + HOUR * hours;
        let next = |window: Range<SystemTime>, ask_again_in: Duration| {
            next_look(
                at(100),
                Some(Advice {
                    window,
                    ask_again_in,
                }),
                at(10),
            )
        };
        assert_eq!(next(at(9)..at(20), HOUR), None);
        assert_eq!(next(at(12)..at(20), 5 * HOUR), Some(at(12)));
        assert_eq!(next(at(50)..at(60), HOUR), Some(at(11)));
        assert_eq!(next(at(50)..at(60), Duration::ZERO), Some(at(10) + MINUTE));
        assert_eq!(next(at(50)..at(60), 99 * HOUR), Some(at(34)));
        assert_eq!(next(at(9)..at(9), HOUR), Some(at(16)));
        assert_eq!(next_look(at(10), None, at(10)), None);
    }
}
