//! Whether a host's key is the right one. Nothing here can be told to accept any key.

use std::str::FromStr;

use russh::keys::ssh_key::{Certificate, Fingerprint};
use russh::keys::{Algorithm, EcdsaCurve, HashAlg, PublicKey, PublicKeyOrCertificate};

use super::known_hosts::{Entry, KnownHosts, Marker};
use super::sshfp::{Dns, Published};
use crate::remote::Error;

/// Best first. RSA with SHA-1 is not among them.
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

/// What may vouch for one host's key. Any one source is enough, unless the key is revoked.
pub(crate) struct Trust {
    /// In lower case.
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) known_hosts: KnownHosts,
    /// False where the default files are read only for their revocations.
    pub(crate) known_hosts_vouch: bool,
    pub(crate) pin: Option<Pin>,
    pub(crate) sshfp: Option<Dns>,
}

/// `host_key`. A bare fingerprint does not tell the key's type.
pub(crate) struct Pin {
    fingerprint: Fingerprint,
    kind: Option<String>,
}

pub(super) enum Refusal {
    Revoked(Error),
    Untrusted(Error),
}

impl FromStr for Pin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let words: Vec<&str> = text.split_ascii_whitespace().collect();
        let key = words
            .windows(2)
            .find_map(|pair| PublicKey::from_openssh(&pair.join(" ")).ok());
        let by_key = key.map(|key| Self {
            fingerprint: key.fingerprint(HashAlg::Sha256),
            kind: Some(kind(&key.algorithm())),
        });
        let by_fingerprint = || {
            Some(Self {
                fingerprint: text
                    .trim_end_matches('=')
                    .parse()
                    .ok()
                    .filter(|it: &Fingerprint| it.is_sha256())?,
                kind: None,
            })
        };
        let form = "It must be one public key line (\"ssh-ed25519 AAAA...\") or one fingerprint (\"SHA256:...\"). For several, use known_hosts.";
        by_key
            .or_else(by_fingerprint)
            .filter(|_| !text.contains('\n'))
            .ok_or(form.to_owned())
    }
}

impl Trust {
    /// The algorithms for keys and for certificates. As with OpenSSH, types that we have a record for come first.
    pub(super) fn algorithms(&self, published: &Published) -> (Vec<Algorithm>, Vec<Algorithm>) {
        let entries = self.vouching(&self.names()[0]);
        let is_revoked = |entry: &Entry| {
            entries
                .iter()
                .any(|it| it.marker == Marker::Revoked && it.key == entry.key)
        };
        let is_recorded = |algorithm: &Algorithm| {
            let kind = kind(algorithm);
            entries.iter().any(|entry| {
                entry.marker == Marker::None && entry.kind == kind && !is_revoked(entry)
            }) || self
                .pin
                .as_ref()
                .is_some_and(|pin| pin.kind.as_ref() == Some(&kind))
                || published.has(algorithm)
        };
        let (recorded, others): (Vec<_>, Vec<_>) = ALGORITHMS.into_iter().partition(is_recorded);
        let keys = [&recorded[..], &others].concat();
        // A certificate is asked for even without a CA to trust, since its CA may be revoked.
        let any_will_do = recorded.is_empty()
            || entries
                .iter()
                .any(|entry| entry.marker == Marker::CertAuthority);
        (keys.clone(), if any_will_do { keys } else { recorded })
    }

    /// Whether the host should be asked for its other keys, since any of them may be the pinned one.
    pub(super) fn is_pinned_to_any_kind(&self) -> bool {
        self.pin.as_ref().is_some_and(|pin| pin.kind.is_none())
    }

    pub(super) fn rests_on_sshfp_alone(&self) -> bool {
        self.pin.is_none() && !self.known_hosts_vouch
    }

    pub(super) fn judge(
        &self,
        offered: &PublicKeyOrCertificate,
        published: &Published,
    ) -> Result<(), Refusal> {
        let (key, certificate) = key_of(offered);
        let wire = |key: &PublicKey| key.to_bytes().unwrap_or_default();
        let (own, signer) = (
            wire(&key),
            certificate.map(|it| wire(&it.signature_key().clone().into())),
        );
        let (fingerprint, mut has_changed) = (key.fingerprint(HashAlg::Sha256), false);
        let (host, shown) = (
            &self.names()[0],
            format!("{} {fingerprint}", kind(&key.algorithm())),
        );

        // As OpenSSH does: the entries for `[host]:port`, and failing any, those for the bare host.
        for name in self.names() {
            let is_revoked = |entry: &&Entry| {
                entry.marker == Marker::Revoked
                    && (entry.key == own || Some(&entry.key) == signer.as_ref())
            };
            if self.known_hosts.of(&name).iter().any(is_revoked) {
                let advice = "known_hosts marks this key, or the CA that signed it, @revoked. The host needs a new key.";
                return Err(Refusal::Revoked(Error::new(
                    format!("the host key of {host} is revoked ({shown})"),
                    advice,
                )));
            }
            let entries = self.vouching(&name);
            let has = |marker: Marker, key: Option<&Vec<u8>>| {
                entries
                    .iter()
                    .any(|it| it.marker == marker && Some(&it.key) == key)
            };
            let is_certified = has(Marker::CertAuthority, signer.as_ref())
                && certificate.is_some_and(|it| self.is_valid(it));
            if is_certified || (!has_changed && has(Marker::None, Some(&own))) {
                return Ok(());
            }
            has_changed |= entries.iter().any(|entry| entry.marker == Marker::None);
        }
        if self
            .pin
            .as_ref()
            .is_some_and(|pin| pin.fingerprint == fingerprint)
            || published.vouches_for(&key)
        {
            return Ok(());
        }

        let line = format!("{host} {}", key.to_openssh().unwrap_or_default().trim());
        let how = format!(
            "If `ssh-keygen -lf` on the host shows this fingerprint, set host_key = \"{fingerprint}\", or put this in known_hosts:\n\n  {line}"
        );
        let (state, warning) = match has_changed || self.pin.is_some() {
            true => ("has changed", "Someone may be posing as the host. "),
            false => (
                "is unknown",
                if signer.is_some() {
                    "Its certificate is not valid for this name and time, or is from another CA. "
                } else {
                    ""
                },
            ),
        };
        let advice = format!(
            "No credential was sent. {warning}{}{how}",
            published.complaint()
        );
        let cause = format!("the host key of {host} {state} ({shown})");
        Err(Refusal::Untrusted(match published.outage() {
            // DNS may vouch for the key once it answers.
            Some(outage) => {
                Error::new(format!("{outage}; without them, {cause}"), advice).transient()
            }
            None => Error::new(cause, advice),
        }))
    }

    /// What known_hosts calls this host, and the bare name.
    fn names(&self) -> [String; 2] {
        [
            if self.port == 22 {
                self.host.clone()
            } else {
                format!("[{}]:{}", self.host, self.port)
            },
            self.host.clone(),
        ]
    }

    fn vouching(&self, name: &str) -> Vec<&Entry> {
        if self.known_hosts_vouch {
            self.known_hosts.of(name)
        } else {
            Vec::new()
        }
    }

    /// All but whether its signer is trusted.
    fn is_valid(&self, certificate: &Certificate) -> bool {
        certificate.cert_type().is_host()
            && certificate
                .validate([&certificate.signature_key().fingerprint(HashAlg::Sha256)])
                .is_ok()
            && certificate.signature().algorithm() != (Algorithm::Rsa { hash: None })
            && certificate.critical_options().is_empty()
            && certificate.valid_principals().contains(&self.host)
    }
}

pub(super) fn key_of(offered: &PublicKeyOrCertificate) -> (PublicKey, Option<&Certificate>) {
    match offered {
        PublicKeyOrCertificate::PublicKey { key, .. } => (key.key_data().clone().into(), None),
        PublicKeyOrCertificate::Certificate(certificate) => {
            (certificate.public_key().clone().into(), Some(certificate))
        }
    }
}

/// The type of key that an algorithm uses, as known_hosts names it.
pub(super) fn kind(algorithm: &Algorithm) -> String {
    if matches!(algorithm, Algorithm::Rsa { .. }) {
        "ssh-rsa".to_owned()
    } else {
        algorithm.to_string()
    }
}
