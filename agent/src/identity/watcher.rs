//! Renews for as long as `pull --watch` runs.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, ensure};
use humantime::format_rfc3339_seconds;
use tokio::time::sleep;

use super::connector::Connector;
use super::folder::Folder;
use super::renewal::{self, Renewal};
use super::schedule;
use crate::retry::{FIRST_DELAY, Failures, with_jitter};

/// How often to look at the folder and the clock. A timer would not count the time for which the
/// machine sleeps.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const LONGEST_DELAY: Duration = Duration::from_secs(60);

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
    let renewal = renewal::renew(folder, connector, false).await?;
    if renewal.has_new_authorities {
        tracing::info!("updated ca.crt");
    }
    if renewal.has_new_certificate {
        let end = format_rfc3339_seconds(renewal.certificate.not_after);
        tracing::info!("renewed the certificate, which now lasts until {end}");
        // As a failure this gets a delay. Otherwise the host would renew without a pause.
        ensure!(
            !schedule::is_due(&renewal.certificate),
            "a new certificate is due for renewal at once; check the clocks of this host and the \
             server"
        );
    }
    Ok(renewal)
}

/// Returns when the certificate is due, or when the CAs may have changed.
async fn wait_for_reason(connector: &Connector, renewal: &Renewal) {
    let due = async {
        while !schedule::is_due(&renewal.certificate) {
            sleep(LOOK_INTERVAL).await;
        }
    };
    let authorities_changed = async {
        let Some(etag) = &renewal.etag else {
            return sleep(LONGEST_DELAY).await;
        };
        let held = async { renewal::est(connector)?.hold_authorities(etag).await };
        // The next attempt finds the cause of a failure, and logs it.
        if held.await.is_err() {
            sleep(with_jitter(FIRST_DELAY)).await;
        }
    };
    tokio::select! {
        () = due => {}
        () = authorities_changed => {}
    }
}
