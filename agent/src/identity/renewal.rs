//! Replaces the certificate with one for a new key, once or for as long as `pull --watch` runs.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use davkeep_certs::Summary;
use davkeep_client::{Api, Refusal, routes};
use http::HeaderValue;
use humantime::format_rfc3339_seconds;
use sha2::{Digest, Sha256};
use tokio::time::sleep;

use super::connector::{self, Connector};
use super::est::{Authorities, Est, Issued, is_of_credentials};
use super::folder::{Contents, Folder, LockedFolder, Request};
use crate::failure::{FIRST_DELAY, Failures, explain, with_jitter};

/// The largest share of the lifetime by which a renewal comes early.
const JITTER: f64 = 0.05;
/// How often to look at the folder and the clock. A timer would not count the time for which the
/// machine sleeps.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(60);

/// What a call of [`Identity::renew`](super::Identity::renew) did.
pub struct Renewal {
    /// The certificate that the host has now. The server has accepted it.
    pub certificate: Summary,
    pub has_new_certificate: bool,
    pub has_new_authorities: bool,
    /// The tag of the CAs that `ca.crt` holds now.
    pub(super) etag: Option<HeaderValue>,
}

/// One call of [`renew`]. It holds the lock, so only this task replaces the certificate.
struct Renewer<'a> {
    folder: &'a Folder,
    locked: LockedFolder<'a>,
    connector: &'a Connector,
    has_new_authorities: bool,
}

pub(super) async fn renew(folder: &Folder, connector: &Connector, force: bool) -> Result<Renewal> {
    folder.check_enrolled()?;
    let locked = folder.lock().await?;
    let Contents {
        record,
        certificate,
        ..
    } = folder.read()?;
    locked.remove_finished_keys(&record, &certificate)?;
    let url = connector.connection()?.url().to_owned();
    let renewer = Renewer {
        folder,
        locked,
        connector,
        has_new_authorities: false,
    };
    renewer
        .run(certificate, force)
        .await
        .map_err(|error| add_advice(connector.explain_expiry(error)))
        .with_context(|| format!("cannot renew at {url}"))
}

/// The EST routes of the mTLS listener, with the certificate that the folder holds now.
pub(super) fn est(connector: &Connector) -> Result<Est> {
    Ok(Est {
        https: connector.connection()?,
        base: routes::est::BASE,
    })
}

impl Renewer<'_> {
    async fn run(mut self, mut certificate: Summary, force: bool) -> Result<Renewal> {
        // If a crash kept the last renewal from using its certificate, this request does it.
        let mut authorities = self.update_authorities().await?;
        // Trouble with that key must not keep the certificate from being renewed.
        if let Err(error) = self.send_recipient().await {
            tracing::warn!("{error:#}");
        }
        let mut has_new_certificate = false;
        if self.locked.has_key(Request::Renewal(&certificate.serial)) {
            // The reply to this retry may be an old one, so the checks below apply to it too.
            (certificate, authorities) = self.replace(&certificate).await?;
            has_new_certificate = true;
        }
        if self.connector.now() >= due_at(&certificate) || (force && !has_new_certificate) {
            (certificate, authorities) = self.replace(&certificate).await?;
            has_new_certificate = true;
        }
        // This comes last, because the CA may have been rotated during the steps above.
        let newest = authorities.newest.as_ref();
        if newest.is_some_and(|newest| *newest != certificate.issuer) {
            (certificate, authorities) = self.replace(&certificate).await?;
            has_new_certificate = true;
        }
        Ok(Renewal {
            certificate,
            has_new_certificate,
            has_new_authorities: self.has_new_authorities,
            etag: authorities.etag,
        })
    }

    /// A restore may have made the server forget the host's key for sealed files.
    async fn send_recipient(&self) -> Result<()> {
        let recipient = self.locked.age_key()?.recipient();
        let sent = Api::<davkeep_client::Error>::new(self.connector.connection()?)
            .set_recipient(recipient)
            .await;
        sent.map_err(explain)
            .context("cannot tell the server this host's key for sealed files")
    }

    async fn update_authorities(&mut self) -> Result<Authorities> {
        let authorities = est(self.connector)?.authorities().await?;
        self.connector.set_time(authorities.time);
        connector::end_handover(&self.folder.pair_path());
        self.has_new_authorities |= self.locked.store_authorities(&authorities.certificates)?;
        self.connector.refresh()?;
        Ok(authorities)
    }

    async fn replace(&mut self, old: &Summary) -> Result<(Summary, Authorities)> {
        let request = Request::Renewal(&old.serial);
        let key = self.locked.key(request)?;
        let name = old.name.as_deref().unwrap_or_default();
        let reply = est(self.connector)?.reenroll(name, &key).await?;
        // The CA may have been rotated a moment ago, and `ca.crt` must be written first.
        let authorities = self.update_authorities().await?;
        let issued = match Issued::check(&reply, &key, &authorities) {
            Ok(issued) => issued,
            Err(error) => {
                // The same key would only get the same reply again.
                self.locked.remove_key(request)?;
                return Err(error);
            }
        };
        self.locked.store_renewal(issued.pair)?;
        self.locked.remove_key(request)?;

        // The server ends the old certificate when it first sees the new one.
        let authorities = self.update_authorities().await;
        let authorities = authorities.context("the new certificate is stored, but not yet used")?;
        Ok((issued.certificate, authorities))
    }
}

fn add_advice(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<Refusal>() {
        Some(refusal) if is_of_credentials(refusal) => {
            anyhow!("{error:#}\nTo get a new identity, enrol again with a new invitation.")
        }
        _ => error,
    }
}

/// Two thirds into the certificate's life, or a little earlier, so that hosts that enrolled
/// together do not renew together. Every process computes the same time for one certificate.
pub fn due_at(certificate: &Summary) -> SystemTime {
    let lifetime = certificate.not_after.duration_since(certificate.issued_at);
    let digest = Sha256::digest(&certificate.serial);
    let share = f64::from(u16::from_be_bytes([digest[0], digest[1]])) / f64::from(u16::MAX);
    certificate.renew_at() - lifetime.unwrap_or_default().mul_f64(JITTER * share)
}

pub fn check_not_expired(certificate: &Summary) -> Result<()> {
    ensure!(
        SystemTime::now() <= certificate.not_after,
        "this host's certificate expired at {}; if this host's clock is right, enrol again with a \
         new invitation",
        humantime::format_rfc3339_seconds(certificate.not_after)
    );
    Ok(())
}

pub(super) async fn keep_renewed(folder: &Folder, connector: &Connector) -> Infallible {
    tokio::select! {
        never = renew_repeatedly(folder, connector) => never,
        never = follow_folder(connector) => never,
    }
}

/// A renewal by another process waits until this one has let go of the old certificate.
async fn follow_folder(connector: &Connector) -> Infallible {
    loop {
        sleep(LOOK_INTERVAL).await;
        // Whoever next needs a connection gets the error, and logs it.
        let _ = connector.refresh();
    }
}

async fn renew_repeatedly(folder: &Folder, connector: &Connector) -> Infallible {
    let mut changes = connector.changes();
    let mut failures = Failures::new(LONGEST_DELAY);
    loop {
        let result = renew_and_log(folder, connector).await;
        let result = result.inspect_err(|error| connector.reconnect_after(error));
        changes.mark_unchanged();
        let next_attempt = async {
            match result {
                Ok(renewal) => {
                    if failures.clear() {
                        tracing::info!("renewal works again");
                    }
                    wait_for_reason(connector, &renewal).await;
                }
                Err(error) => sleep(failures.add(&error)).await,
            }
        };
        tokio::select! {
            biased;
            () = next_attempt => {}
            _ = changes.changed() => {}
        }
    }
}

async fn renew_and_log(folder: &Folder, connector: &Connector) -> Result<Renewal> {
    let renewal = renew(folder, connector, false).await?;
    if renewal.has_new_authorities {
        tracing::info!("updated ca.crt");
    }
    if renewal.has_new_certificate {
        let end = format_rfc3339_seconds(renewal.certificate.not_after);
        tracing::info!("renewed the certificate, which now lasts until {end}");
        // As a failure this gets a delay. Otherwise the host would renew without a pause.
        ensure!(
            connector.now() < due_at(&renewal.certificate),
            "a new certificate is due for renewal at once; check the server's clock"
        );
    }
    Ok(renewal)
}

/// Returns when the certificate is due, or when the CAs may have changed.
async fn wait_for_reason(connector: &Connector, renewal: &Renewal) {
    let due = async {
        while connector.now() < due_at(&renewal.certificate) {
            sleep(LOOK_INTERVAL).await;
        }
    };
    let authorities_changed = async {
        let Some(etag) = &renewal.etag else {
            return sleep(LONGEST_DELAY).await;
        };
        let held = async { est(connector)?.hold_authorities(etag).await };
        // The next attempt finds the cause of a failure, and logs it.
        if let Err(error) = held.await {
            connector.reconnect_after(&error);
            sleep(with_jitter(FIRST_DELAY)).await;
        }
    };
    tokio::select! {
        () = due => {}
        () = authorities_changed => {}
    }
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
