//! When to renew, and when to ask the CA about that (RFC 9773).

use std::ops::Range;
use std::time::{Duration, SystemTime};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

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
}
