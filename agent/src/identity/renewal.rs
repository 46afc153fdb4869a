//! Replaces the certificate with one for a new key.

use anyhow::{Context, Result, anyhow};
use davkeep_certs::Summary;
use davkeep_client::routes;
use http::HeaderValue;

use super::connector::Connector;
use super::est::{Authorities, Est, Issued};
use super::folder::{Contents, Folder, LockedFolder, Request};
use super::{handover, schedule};
use crate::reply::Refusal;

/// What a call of [`Identity::renew`](super::Identity::renew) did.
pub struct Renewal {
    /// The certificate that the host has now. The server has accepted it.
    pub certificate: Summary,
    pub has_new_certificate: bool,
    pub has_new_authorities: bool,
    /// The tag of the CAs that `ca.crt` holds now.
    pub(super) etag: Option<HeaderValue>,
}

/// One call of [`renew`]. It holds the folder's lock, so the certificate changes only by its hand.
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
    let renewer = Renewer {
        folder,
        locked,
        connector,
        has_new_authorities: false,
    };
    renewer
        .run(certificate, force)
        .await
        .map_err(add_advice)
        .with_context(|| format!("cannot renew at {}", record.url))
}

/// The EST routes of the mTLS listener, with the certificate that the folder holds now.
pub(super) fn est(connector: &Connector) -> Result<Est> {
    let connection = connector.connection()?;
    Ok(Est {
        client: connection.client,
        base: format!("{}{}", connection.url, routes::est::BASE),
        recipient: None,
    })
}

impl Renewer<'_> {
    async fn run(mut self, mut certificate: Summary, force: bool) -> Result<Renewal> {
        // If a crash kept the last renewal from using its certificate, this request does it.
        let mut authorities = self.update_authorities().await?;
        let mut has_new_certificate = false;
        if self.locked.has_key(Request::Renewal(&certificate.serial)) {
            // The reply to this retry may be an old one, so the checks below apply to it too.
            (certificate, authorities) = self.replace(&certificate).await?;
            has_new_certificate = true;
        }
        if schedule::is_due(&certificate) || (force && !has_new_certificate) {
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

    async fn update_authorities(&mut self) -> Result<Authorities> {
        let mut est = est(self.connector)?;
        // Trouble with that key must not keep the certificate from being renewed.
        let recipient = self.locked.age_key().map(|key| key.recipient());
        est.recipient = recipient
            .inspect_err(|error| tracing::warn!("{error:#}"))
            .ok();
        let authorities = est.authorities().await?;
        // It holds a lease on the certificate.
        drop(est);
        handover::end(&self.folder.pair_path());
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
        Some(refusal) if refusal.is_of_credentials() => {
            anyhow!("{error:#}\nTo get a new identity, enrol again with a new invitation.")
        }
        _ => error,
    }
}
