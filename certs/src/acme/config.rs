use std::path::{Path, PathBuf};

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
    /// The mTLS listener keeps showing the certificate of our own CA.
    #[serde(default)]
    pub boot_only: bool,
}

/// How the server proves that it has its names.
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
    /// Refuses what no CA would accept, before any is asked.
    pub fn check(&self) -> Result<(), String> {
        let is_name = |name: &&String| {
            matches!(
                ServerName::try_from(name.strip_prefix("*.").unwrap_or(name)),
                Ok(ServerName::DnsName(_))
            )
        };
        if let Some(bad) = self
            .names
            .iter()
            .find(|name| !is_name(name) || name.ends_with('.'))
        {
            return Err(format!(
                "[acme] names: {bad:?} is not a DNS name; write an international one in its xn-- form"
            ));
        }
        let faults = [
            (
                !self.agree_to_terms,
                "agree_to_terms = true, once you have read the CA's terms",
            ),
            (
                !self.directory.starts_with("https://"),
                "a directory that starts with https://",
            ),
            (self.names.is_empty(), "at least one name"),
            (
                self.challenge != Challenge::Dns01
                    && self.names.iter().any(|name| name.starts_with('*')),
                "challenge = \"dns-01\" for a wildcard",
            ),
            (
                (self.challenge == Challenge::Http01) != self.http_listen.is_some(),
                "http_listen with challenge = \"http-01\", and only then",
            ),
            (
                (self.challenge == Challenge::Dns01) != self.dns_hook.is_some(),
                "dns_hook with challenge = \"dns-01\", and only then",
            ),
        ];
        faults
            .iter()
            .find(|(is_wrong, _)| *is_wrong)
            .map_or(Ok(()), |(_, need)| Err(format!("[acme] needs {need}")))
    }

    /// The files that it names.
    pub fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        self.directory_ca
            .iter_mut()
            .chain(&mut self.dns_hook)
            .chain(self.external_account.iter_mut().map(|it| &mut it.key_file))
    }

    /// Whether its certificate will be good for `host`.
    pub fn covers(&self, host: &str) -> bool {
        let wildcard = host
            .split_once('.')
            .map(|(_, parent)| format!("*.{parent}"))
            .unwrap_or_default();
        self.names
            .iter()
            .any(|name| name.eq_ignore_ascii_case(host) || name.eq_ignore_ascii_case(&wildcard))
    }

    /// Where the account and the certificate are kept. Each directory has its own, so a staging certificate never
    /// stands in for a real one.
    pub(super) fn folder(&self, state: &Path) -> PathBuf {
        let digest =
            aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, self.directory.as_bytes());
        state.join("acme").join(hex::encode(&digest.as_ref()[..8]))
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
