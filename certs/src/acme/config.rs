//! The settings of ACME.

use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};
use rustls::pki_types::ServerName;
use serde::Deserialize;

/// The `[acme]` section of the server's configuration.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    pub directory: String,
    /// The CA of a private ACME server's own HTTPS. The default is the system's.
    pub directory_ca: Option<PathBuf>,
    pub names: Vec<String>,
    #[serde(default)]
    pub challenge: Challenge,
    pub http_listen: Option<String>,
    pub dns_hook: Option<PathBuf>,
    #[serde(default)]
    pub agree_to_terms: bool,
    pub email: Option<String>,
    pub external_account: Option<ExternalAccount>,
    /// If set, the mTLS listener keeps presenting the certificate of our own CA.
    #[serde(default)]
    pub boot_only: bool,
}

/// How the server proves that it controls its names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
#[non_exhaustive]
pub enum Challenge {
    #[default]
    TlsAlpn01,
    Http01,
    Dns01,
}

/// What some CAs hand out to tie an ACME account to a customer.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ExternalAccount {
    pub key_id: String,
    /// A file that holds the MAC key as base64url.
    pub key_file: PathBuf,
}

impl Config {
    /// Refuses settings that no CA would accept, without asking one.
    pub fn check(&self) -> Result<(), String> {
        if let Some(bad) = self.names.iter().find(|name| !is_dns_name(name)) {
            return Err(format!(
                "[acme] names: {bad:?} is not a DNS name; write an international one in its xn-- \
                 form"
            ));
        }
        let needs = |what: &str| Err(format!("[acme] needs {what}"));
        if !self.agree_to_terms {
            return needs("agree_to_terms = true, once you have read the CA's terms");
        }
        if !self.directory.starts_with("https://") {
            return needs("a directory that starts with https://");
        }
        if self.names.is_empty() {
            return needs("at least one name");
        }
        let has_wildcard = self.names.iter().any(|name| name.starts_with('*'));
        if has_wildcard && self.challenge != Challenge::Dns01 {
            return needs("challenge = \"dns-01\" for a wildcard");
        }
        if (self.challenge == Challenge::Http01) != self.http_listen.is_some() {
            return needs("http_listen with challenge = \"http-01\", and only then");
        }
        if (self.challenge == Challenge::Dns01) != self.dns_hook.is_some() {
            return needs("dns_hook with challenge = \"dns-01\", and only then");
        }
        Ok(())
    }

    /// The files that the settings name.
    pub fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let external_account = self.external_account.as_mut();
        let key_file = external_account.map(|account| &mut account.key_file);
        [self.directory_ca.as_mut(), self.dns_hook.as_mut(), key_file]
            .into_iter()
            .flatten()
    }

    /// Whether the certificate will be valid for `host`.
    pub fn covers(&self, host: &str) -> bool {
        let wildcard = match host.split_once('.') {
            Some((_, parent)) => format!("*.{parent}"),
            None => String::new(),
        };
        self.names
            .iter()
            .any(|name| name.eq_ignore_ascii_case(host) || name.eq_ignore_ascii_case(&wildcard))
    }

    /// Where the account and the certificate are kept. Each ACME directory has its own folder, so
    /// a staging certificate is never used in place of a real one.
    pub(super) fn folder(&self, state: &Path) -> PathBuf {
        let hash = digest(&SHA256, self.directory.as_bytes());
        state.join("acme").join(hex::encode(&hash.as_ref()[..8]))
    }
}

impl TryFrom<String> for Challenge {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "tls-alpn-01" => Ok(Self::TlsAlpn01),
            "http-01" => Ok(Self::Http01),
            "dns-01" => Ok(Self::Dns01),
            _ => Err(format!(
                "{text:?} is no challenge; expected `tls-alpn-01`, `http-01` or `dns-01`"
            )),
        }
    }
}

/// Whether `name` is a DNS name or a wildcard, without a final dot.
fn is_dns_name(name: &str) -> bool {
    let without_wildcard = name.strip_prefix("*.").unwrap_or(name);
    let parsed = ServerName::try_from(without_wildcard);
    matches!(parsed, Ok(ServerName::DnsName(_))) && !name.ends_with('.')
}
