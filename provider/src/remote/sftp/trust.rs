//! Whether a host's key is the right one. Only a guest behind vsock can be taken on trust.

use std::sync::{Arc, OnceLock};

use russh::client::{DisconnectReason, Handler};
use russh::keys::ssh_key::Certificate;
use russh::keys::{Algorithm, EcdsaCurve, HashAlg, PublicKeyOrCertificate};

use super::explain;
use super::host_key::{Entry, HostKey, KnownHosts, Marker, PinnedKey, key_type};
use super::sshfp::{SshfpRecords, SshfpResolver};
use crate::remote::error::{Error, Result};

/// The best algorithm comes first. RSA with SHA-1 is not among them.
const ALGORITHMS: [Algorithm; 6] = [
    Algorithm::Ed25519,
    Algorithm::Ecdsa {
        curve: EcdsaCurve::NistP256,
    },
    Algorithm::Ecdsa {
        curve: EcdsaCurve::NistP384,
    },
    Algorithm::Ecdsa {
        curve: EcdsaCurve::NistP521,
    },
    Algorithm::Rsa {
        hash: Some(HashAlg::Sha512),
    },
    Algorithm::Rsa {
        hash: Some(HashAlg::Sha256),
    },
];

/// The sources of trust for one host's key. Any one of them is enough, unless the key is revoked.
pub(crate) struct Trust {
    /// In lower case.
    pub(crate) host: String,
    pub(crate) port: u16,
    /// The name to look for in known_hosts and certificates, in place of the host and its port.
    pub(crate) key_alias: Option<String>,
    /// Any key will do, because only the hypervisor lies between us and the host.
    pub(crate) trusts_hypervisor: bool,
    pub(crate) known_hosts: KnownHosts,
    /// False if the default files are read only for their revocations.
    pub(crate) trusts_known_hosts: bool,
    pub(crate) pinned_key: Option<PinnedKey>,
    pub(crate) sshfp: Option<SshfpResolver>,
}

/// The algorithms to ask a host for, in order of preference.
pub(super) struct HostKeyAlgorithms {
    pub(super) keys: Vec<Algorithm>,
    pub(super) certificates: Vec<Algorithm>,
}

pub(super) enum Rejection {
    Revoked(Error),
    Untrusted(Error),
}

impl Trust {
    /// As with OpenSSH, the types of key that we have a record for come first.
    pub(super) fn algorithms(&self, sshfp_records: &SshfpRecords) -> HostKeyAlgorithms {
        let entries = self.trusted_entries(&self.known_hosts_name());
        let is_recorded = |algorithm: &Algorithm| {
            let key_type = key_type(algorithm);
            has_usable_key(&entries, &key_type)
                || self.is_pinned_to_type(&key_type)
                || sshfp_records.has(algorithm)
        };
        let (recorded, others): (Vec<_>, Vec<_>) = ALGORITHMS.into_iter().partition(is_recorded);
        let keys = [recorded.as_slice(), &others].concat();

        // We ask for a certificate even without a CA to trust, because its CA may be revoked.
        let has_ca = entries
            .iter()
            .any(|entry| entry.marker == Marker::CertAuthority);
        let certificates = if has_ca || recorded.is_empty() {
            keys.clone()
        } else {
            recorded
        };
        HostKeyAlgorithms { keys, certificates }
    }

    /// Whether the pinned key may be of any type, so that the host should be asked for each.
    pub(super) fn is_pinned_by_fingerprint(&self) -> bool {
        self.pinned_key
            .as_ref()
            .is_some_and(|pinned| pinned.key_type.is_none())
    }

    pub(super) fn relies_only_on_sshfp(&self) -> bool {
        self.pinned_key.is_none() && !self.trusts_known_hosts
    }

    pub(super) fn verify(
        &self,
        offered: &HostKey,
        sshfp_records: &SshfpRecords,
    ) -> Result<(), Rejection> {
        let key = offered.key_bytes();
        let ca_key = offered.ca_key_bytes();
        let has_ca_key = |entries: &[&Entry], marker: Marker| {
            ca_key
                .as_ref()
                .is_some_and(|ca_key| has_key(entries, marker, ca_key))
        };

        // Like OpenSSH, we use the entries for `[host]:port`. The keys of the bare host count only
        // if those entries have none.
        let mut has_other_key = false;
        for name in [&self.known_hosts_name(), self.name()] {
            let all = self.known_hosts.entries_for(name);
            if has_key(&all, Marker::Revoked, &key) || has_ca_key(&all, Marker::Revoked) {
                return Err(Rejection::Revoked(self.explain_revoked(offered)));
            }
            let trusted = self.trusted_entries(name);
            if has_ca_key(&trusted, Marker::CertAuthority)
                && let Some(certificate) = offered.certificate
                && self.is_valid(certificate)
            {
                return Ok(());
            }
            if !has_other_key && has_key(&trusted, Marker::None, &key) {
                return Ok(());
            }
            has_other_key |= trusted.iter().any(|entry| entry.marker == Marker::None);
        }

        if let Some(pinned) = &self.pinned_key
            && pinned.fingerprint == offered.fingerprint()
        {
            return Ok(());
        }
        if self.trusts_hypervisor || sshfp_records.matches(&offered.key) {
            return Ok(());
        }
        let has_changed = has_other_key || self.pinned_key.is_some();
        let error = self.explain_untrusted(offered, has_changed, sshfp_records);
        Err(Rejection::Untrusted(error))
    }

    fn explain_revoked(&self, offered: &HostKey) -> Error {
        let host = self.known_hosts_name();
        Error::new(
            format!("the host key of {host} is revoked ({})", offered.describe()),
            "known_hosts marks this key, or the CA that signed it, @revoked. \
             The host needs a new key.",
        )
    }

    fn explain_untrusted(
        &self,
        offered: &HostKey,
        has_changed: bool,
        sshfp_records: &SshfpRecords,
    ) -> Error {
        let host = self.known_hosts_name();
        let state = if has_changed {
            "has changed"
        } else {
            "is unknown"
        };
        let cause = format!("the host key of {host} {state} ({})", offered.describe());

        let warning = if has_changed {
            "Someone may be posing as the host. "
        } else if offered.certificate.is_some() {
            "Its certificate is not valid for this name and time, or is from another CA. "
        } else {
            ""
        };
        let sshfp_note = sshfp_records.explain_mismatch();
        let fingerprint = offered.fingerprint();
        let key_line = offered.key.to_openssh().unwrap_or_default();
        let advice = format!(
            "No credential was sent. {warning}{sshfp_note}\
             If `ssh-keygen -lf` on the host shows this fingerprint, \
             set host_key = \"{fingerprint}\", or put this in known_hosts:\n\n  {host} {}",
            key_line.trim()
        );

        match sshfp_records.outage() {
            // DNS may confirm the key once it answers.
            Some(outage) => Error::temporary(format!("{outage}; without them, {cause}"), advice),
            None => Error::new(cause, advice),
        }
    }

    fn name(&self) -> &String {
        self.key_alias.as_ref().unwrap_or(&self.host)
    }

    /// What known_hosts calls this host.
    fn known_hosts_name(&self) -> String {
        if self.port == 22 || self.key_alias.is_some() {
            self.name().clone()
        } else {
            format!("[{}]:{}", self.host, self.port)
        }
    }

    fn trusted_entries(&self, name: &str) -> Vec<&Entry> {
        if self.trusts_known_hosts {
            self.known_hosts.entries_for(name)
        } else {
            Vec::new()
        }
    }

    fn is_pinned_to_type(&self, key_type: &str) -> bool {
        self.pinned_key
            .as_ref()
            .is_some_and(|pinned| pinned.key_type.as_deref() == Some(key_type))
    }

    /// Checks everything about a certificate except whether its CA is trusted.
    fn is_valid(&self, certificate: &Certificate) -> bool {
        let ca_fingerprint = certificate.signature_key().fingerprint(HashAlg::Sha256);
        let rsa_with_sha1 = Algorithm::Rsa { hash: None };
        certificate.cert_type().is_host()
            && certificate.validate([&ca_fingerprint]).is_ok()
            && certificate.signature().algorithm() != rsa_with_sha1
            && certificate.critical_options().is_empty()
            && certificate.valid_principals().contains(self.name())
    }
}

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

fn has_key(entries: &[&Entry], marker: Marker, key: &[u8]) -> bool {
    entries
        .iter()
        .any(|entry| entry.marker == marker && entry.key == key)
}

/// Whether the entries have a host key of this type that is not revoked.
fn has_usable_key(entries: &[&Entry], key_type: &str) -> bool {
    entries.iter().any(|entry| {
        entry.marker == Marker::None
            && entry.key_type == key_type
            && !has_key(entries, Marker::Revoked, &entry.key)
    })
}
