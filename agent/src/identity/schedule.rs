//! When a certificate is renewed, and when it is too late for that.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use davkeep_certs::Summary;
use sha2::{Digest, Sha256};

/// The largest share of the lifetime by which a renewal comes early.
const JITTER: f64 = 0.05;

/// Two thirds into the certificate's life, or a little earlier, so that hosts that enrolled
/// together do not renew together. Every process computes the same time for one certificate.
pub fn due_at(certificate: &Summary) -> SystemTime {
    let lifetime = certificate.not_after.duration_since(certificate.issued_at);
    let digest = Sha256::digest(&certificate.serial);
    let share = f64::from(u16::from_be_bytes([digest[0], digest[1]])) / f64::from(u16::MAX);
    certificate.renew_at() - lifetime.unwrap_or_default().mul_f64(JITTER * share)
}

pub(super) fn is_due(certificate: &Summary) -> bool {
    SystemTime::now() >= due_at(certificate)
}

/// The server would only end the handshake, and not say what to do.
pub fn check_not_expired(certificate: &Summary) -> Result<()> {
    ensure!(
        SystemTime::now() <= certificate.not_after,
        "this host's certificate expired at {}; if this host's clock is right, enrol again with a \
         new invitation",
        humantime::format_rfc3339_seconds(certificate.not_after)
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::time::Duration;

    use super::*;

    #[test]
    fn renewals_are_spread_over_the_twentieth_of_the_life_before_two_thirds() {
        let day = Duration::from_secs(86_400);
        let made = rcgen::generate_simple_self_signed([]).unwrap();
        let mut certificate = Summary::of(made.cert.der()).unwrap();
        certificate.issued_at = certificate.not_before + day;
        certificate.not_after = certificate.issued_at + 30 * day;
        let mut hours = HashSet::new();
        for serial in 0..1000 {
            certificate.serial = format!("{serial:032x}");
            let age = due_at(&certificate).duration_since(certificate.issued_at);
            let age = age.unwrap();
            assert!((day * 37 / 2..=day * 20).contains(&age), "{age:?}");
            assert_eq!(due_at(&certificate), certificate.issued_at + age);
            hours.insert(age.as_secs() / 3600);
        }
        assert!(hours.len() >= 36, "{hours:?}");
    }
}
