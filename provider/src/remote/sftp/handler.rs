//! The callbacks that russh makes during a connection.

use std::sync::{Arc, OnceLock};

use russh::client::{DisconnectReason, Handler};
use russh::keys::PublicKeyOrCertificate;

use super::explain;
use super::host_key::{HostKey, key_type};
use super::sshfp::SshfpRecords;
use super::trust::{Rejection, Trust};
use crate::remote::error::{Error, Result};

/// Verifies the host's key during the key exchange, which is before any credential is sent.
pub(super) struct ClientHandler {
    pub(super) trust: Arc<Trust>,
    pub(super) sshfp_records: SshfpRecords,
    /// russh takes only a yes or a no from the handler, so the reason for a no is left here.
    pub(super) rejected: Arc<OnceLock<RejectedKey>>,
}

pub(super) struct RejectedKey {
    pub(super) key_type: String,
    pub(super) reason: Rejection,
}

impl Handler for ClientHandler {
    type Error = Error;

    async fn check_server_key(&mut self, offered: &PublicKeyOrCertificate) -> Result<bool> {
        let offered = HostKey::new(offered);
        let Err(reason) = self.trust.verify(&offered, &self.sshfp_records) else {
            return Ok(true);
        };
        self.rejected.get_or_init(|| RejectedKey {
            key_type: key_type(&offered.key.algorithm()),
            reason,
        });
        Ok(false)
    }

    /// Awaiting the connection's `Handle` yields this error.
    async fn disconnected(&mut self, reason: DisconnectReason<Error>) -> Result<()> {
        match reason {
            DisconnectReason::ReceivedDisconnect(notice) => Err(explain::disconnect(&notice)),
            DisconnectReason::Error(error) => Err(error),
        }
    }
}
