//! A host's identity: its key and certificate, and how it gets and renews them.

mod connector;
mod enrolment;
mod est;
mod folder;
mod renewal;

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use davkeep_certs::Summary;
use davkeep_client::Https;
use tokio::sync::watch;

use connector::Connector;
pub(crate) use connector::with_http2;
pub(crate) use enrolment::InvitationRefused;
use folder::Folder;
pub use renewal::{Renewal, check_not_expired, due_at};

const FIRST_USE_TIMEOUT: Duration = Duration::from_secs(3);

/// The identity folder.
#[derive(Clone)]
pub struct Identity {
    folder: Folder,
    connector: Arc<Connector>,
}

impl Identity {
    /// This does not touch the disk.
    pub fn new(folder: &Path) -> Self {
        Self::at(folder, None)
    }

    /// `url` replaces the address that the invitation gave for the server.
    pub(crate) fn at(folder: &Path, url: Option<String>) -> Self {
        let folder = Folder::new(folder);
        Self {
            connector: Arc::new(Connector::new(folder.clone(), url)),
            folder,
        }
    }

    pub fn is_enrolled(&self) -> bool {
        self.folder.is_enrolled()
    }

    /// The file of the host's key for sealed files.
    pub fn age_key_path(&self) -> PathBuf {
        self.folder.age_key_path()
    }

    pub fn check_enrolled(&self) -> Result<()> {
        self.folder.check_enrolled()
    }

    /// The certificate that the folder holds now.
    pub fn certificate(&self) -> Result<Summary> {
        self.connector.certificate()
    }

    /// Enrols, unless this invitation made the present identity. `-` is standard input.
    pub async fn enroll(&self, invitation: &Path) -> Result<()> {
        let was_enrolled = self.certificate().ok().map(|present| present.serial);
        enrolment::enroll(&self.folder, &enrolment::read(invitation)?).await?;
        if was_enrolled != Some(self.certificate()?.serial) {
            // This tells the server that its reply has arrived. Any later request does so too.
            let first_use = async { renewal::est(&self.connector)?.authorities().await };
            let _ = tokio::time::timeout(FIRST_USE_TIMEOUT, first_use).await;
        }
        Ok(())
    }

    /// Asks the server for its CAs, and renews if that is due, if the CA has changed, or if
    /// `force` is set.
    pub async fn renew(&self, force: bool) -> Result<Renewal> {
        renewal::renew(&self.folder, &self.connector, force).await
    }

    /// A client with the certificate that the folder holds now. Call it before each request: it is
    /// cheap while the files stay the same, and clones share its connection. It follows a renewal
    /// by another process too.
    ///
    /// Drop it once the request is made, because a renewal waits a few seconds for that.
    pub fn connection(&self) -> Result<Https> {
        self.connector.connection()
    }

    /// Says what a failed request means for this host, and gives up a silent connection.
    pub(crate) fn explain(&self, error: davkeep_client::Error) -> anyhow::Error {
        let error = crate::failure::explain(error);
        self.connector.reconnect_after(&error);
        self.connector.explain_expiry(error)
    }

    /// Changes when this process has stored a new certificate or CA, or has noticed that another
    /// did. Held requests should then start again on a new [`connection`](Self::connection).
    pub fn changes(&self) -> watch::Receiver<()> {
        self.connector.changes()
    }

    /// Renews whenever that is due or the CA changes. It logs its failures and tries again.
    pub async fn keep_renewed(&self) -> Infallible {
        renewal::keep_renewed(&self.folder, &self.connector).await
    }
}
