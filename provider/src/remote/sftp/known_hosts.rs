//! Reads known_hosts. Like OpenSSH, it skips the lines that it cannot parse.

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
    pub(super) key_type: String,
    /// The key in its wire form.
    pub(super) key: Vec<u8>,
}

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
