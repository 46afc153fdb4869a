//! known_hosts, as OpenSSH reads it. Like OpenSSH, it passes over lines that it cannot read.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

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
    pub(super) kind: String,
    /// The key in its wire form.
    pub(super) key: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct KnownHosts(Vec<Entry>);

impl KnownHosts {
    pub(crate) fn add(&mut self, text: &[u8]) {
        self.0.extend(
            davkeep_disk::text::decode_lossy(text)
                .lines()
                .filter_map(Entry::parse),
        );
    }

    /// The entries for `name`, which is a host or `[host]:port`, in lower case.
    pub(super) fn of(&self, name: &str) -> Vec<&Entry> {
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
        let (hosts, kind, key) = (
            fields.next()?.to_owned(),
            fields.next()?,
            STANDARD.decode(fields.next()?).ok()?,
        );
        let kind = if kind.starts_with("rsa-sha2-") {
            "ssh-rsa"
        } else {
            kind
        };
        key.get(4..)?.starts_with(kind.as_bytes()).then(|| Self {
            marker,
            hosts,
            kind: kind.to_owned(),
            key,
        })
    }

    fn is_for(&self, name: &str) -> bool {
        if let Some((salt, hash)) = self
            .hosts
            .strip_prefix("|1|")
            .and_then(|hashed| hashed.split_once('|'))
        {
            let (salt, hash) = (
                STANDARD.decode(salt).unwrap_or_default(),
                STANDARD.decode(hash).unwrap_or_default(),
            );
            return hmac::verify(
                &hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt),
                name.as_bytes(),
                &hash,
            )
            .is_ok();
        }
        let hosts = self.hosts.to_ascii_lowercase();
        let (excluded, included): (Vec<&str>, Vec<&str>) = hosts
            .split(',')
            .partition(|pattern| pattern.starts_with('!'));
        included.iter().any(|pattern| matches(pattern, name))
            && !excluded.iter().any(|pattern| matches(&pattern[1..], name))
    }
}

/// `*` is any text and `?` any character. Brackets are only brackets.
fn matches(pattern: &str, name: &str) -> bool {
    wildmatch::WildMatch::new(pattern).matches(name)
}
