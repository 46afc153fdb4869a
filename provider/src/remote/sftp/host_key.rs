//! A host's key: as the host offers it, and as `host_key` or known_hosts records it.

use std::str::FromStr;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use russh::keys::ssh_key::{Certificate, Fingerprint};
use russh::keys::{Algorithm, HashAlg, PublicKey, PublicKeyOrCertificate};

/// The key that a host offers, with its certificate if it has one.
pub(super) struct HostKey<'a> {
    pub(super) key: PublicKey,
    pub(super) certificate: Option<&'a Certificate>,
}

/// The value of the `host_key` attribute.
pub(crate) struct PinnedKey {
    pub(super) fingerprint: Fingerprint,
    /// `None` if the user gave only a fingerprint, which does not show the key's type.
    pub(super) key_type: Option<String>,
}

impl<'a> HostKey<'a> {
    pub(super) fn new(offered: &'a PublicKeyOrCertificate) -> Self {
        match offered {
            PublicKeyOrCertificate::PublicKey { key, .. } => Self {
                key: key.key_data().clone().into(),
                certificate: None,
            },
            PublicKeyOrCertificate::Certificate(certificate) => Self {
                key: certificate.public_key().clone().into(),
                certificate: Some(certificate),
            },
        }
    }

    pub(super) fn fingerprint(&self) -> Fingerprint {
        self.key.fingerprint(HashAlg::Sha256)
    }

    /// The key in its wire form, as known_hosts has it.
    pub(super) fn key_bytes(&self) -> Vec<u8> {
        self.key.to_bytes().unwrap_or_default()
    }

    /// The key of the CA that signed the certificate, in its wire form.
    pub(super) fn ca_key_bytes(&self) -> Option<Vec<u8>> {
        let ca_key = PublicKey::from(self.certificate?.signature_key().clone());
        Some(ca_key.to_bytes().unwrap_or_default())
    }

    /// The type and the fingerprint, for an error.
    pub(super) fn describe(&self) -> String {
        format!("{} {}", key_type(&self.key.algorithm()), self.fingerprint())
    }
}

impl PinnedKey {
    /// The key may stand anywhere in the line, so that a line of `ssh-keyscan` works too.
    fn from_key_line(line: &str) -> Option<Self> {
        let words: Vec<&str> = line.split_ascii_whitespace().collect();
        let key = words
            .windows(2)
            .find_map(|pair| PublicKey::from_openssh(&pair.join(" ")).ok())?;
        Some(Self {
            fingerprint: key.fingerprint(HashAlg::Sha256),
            key_type: Some(key_type(&key.algorithm())),
        })
    }

    fn from_fingerprint(text: &str) -> Option<Self> {
        let fingerprint: Fingerprint = text.trim_end_matches('=').parse().ok()?;
        if !fingerprint.is_sha256() {
            return None;
        }
        Some(Self {
            fingerprint,
            key_type: None,
        })
    }
}

impl FromStr for PinnedKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const EXPECTED: &str = "It must be one public key line (\"ssh-ed25519 AAAA...\") \
            or one fingerprint (\"SHA256:...\"). For several, use known_hosts.";
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.contains('\n') {
            return Err(EXPECTED.to_owned());
        }
        Self::from_key_line(text)
            .or_else(|| Self::from_fingerprint(text))
            .ok_or_else(|| EXPECTED.to_owned())
    }
}

/// The type of key that an algorithm uses, as known_hosts names it.
pub(super) fn key_type(algorithm: &Algorithm) -> String {
    match algorithm {
        Algorithm::Rsa { .. } => "ssh-rsa".to_owned(),
        other => other.to_string(),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Marker {
    None,
    CertAuthority,
    Revoked,
}

pub(super) struct Entry {
    pub(super) marker: Marker,
    hosts: String,
    /// Such as `ssh-ed25519`.
    pub(super) key_type: String,
    /// The key in its wire form.
    pub(super) key: Vec<u8>,
}

/// Like OpenSSH, it skips the lines that it cannot parse.
#[derive(Default)]
pub(crate) struct KnownHosts(Vec<Entry>);

impl KnownHosts {
    pub(crate) fn add(&mut self, text: &[u8]) {
        let text = davkeep_disk::text::decode_lossy(text);
        self.0.extend(text.lines().filter_map(Entry::parse));
    }

    /// The entries for `name`, which is a host or `[host]:port`, in lower case.
    pub(super) fn entries_for(&self, name: &str) -> Vec<&Entry> {
        self.0.iter().filter(|entry| entry.is_for(name)).collect()
    }
}

impl Entry {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace().peekable();
        let marker = match fields.next_if(|field| field.starts_with(['@', '#'])) {
            None => Marker::None,
            Some("@cert-authority") => Marker::CertAuthority,
            Some("@revoked") => Marker::Revoked,
            Some(_) => return None,
        };
        let hosts = fields.next()?;
        let mut key_type = fields.next()?;
        if key_type.starts_with("rsa-sha2-") {
            key_type = "ssh-rsa";
        }
        let key = STANDARD.decode(fields.next()?).ok()?;
        // The wire form names the type too, after four bytes of length. The two must agree.
        if !key.get(4..)?.starts_with(key_type.as_bytes()) {
            return None;
        }
        Some(Self {
            marker,
            hosts: hosts.to_owned(),
            key_type: key_type.to_owned(),
            key,
        })
    }

    fn is_for(&self, name: &str) -> bool {
        if let Some(hashed) = self.hosts.strip_prefix("|1|")
            && let Some((salt, hash)) = hashed.split_once('|')
        {
            let salt = STANDARD.decode(salt).unwrap_or_default();
            let hash = STANDARD.decode(hash).unwrap_or_default();
            let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt);
            return hmac::verify(&key, name.as_bytes(), &hash).is_ok();
        }
        let hosts = self.hosts.to_ascii_lowercase();
        let (excluded, included): (Vec<&str>, Vec<&str>) = hosts
            .split(',')
            .partition(|pattern| pattern.starts_with('!'));
        included.iter().any(|pattern| matches(pattern, name))
            && !excluded.iter().any(|pattern| matches(&pattern[1..], name))
    }
}

/// `*` matches any text, and `?` any character. Brackets have no special meaning.
fn matches(pattern: &str, name: &str) -> bool {
    wildmatch::WildMatch::new(pattern).matches(name)
}
