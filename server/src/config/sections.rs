//! The sections of plain settings, and the kinds of value that they share.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer};

use crate::store::StorePath;

/// Deeper XML could overflow the stack of a parser that recurses.
const MAX_XML_DEPTH: usize = 128;

/// `[limits]`: how much clients may ask of the server.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    pub(crate) upload_size: ByteSize,
    pub(crate) xml_size: ByteSize,
    pub(crate) xml_depth: usize,
    pub(crate) header_size: ByteSize,
    pub(crate) path_length: usize,
    /// Of a listing of infinite depth.
    pub(crate) listing_members: usize,
    pub(crate) properties_per_resource: usize,
    pub(crate) property_size: ByteSize,
    pub(crate) locks_per_resource: usize,
    pub(crate) locks_per_caller: usize,
    pub(crate) links_per_caller: usize,
    pub(crate) invitations_per_caller: usize,
    #[serde(deserialize_with = "duration")]
    pub(crate) lock_timeout: Duration,
    pub(crate) connections: NonZeroUsize,
    /// Without this, there is one thread for each core.
    pub(crate) threads: Option<NonZeroUsize>,
    #[serde(deserialize_with = "duration")]
    pub(crate) handshake_timeout: Duration,
    #[serde(deserialize_with = "duration")]
    pub(crate) stall_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            upload_size: ByteSize::gib(16),
            xml_size: ByteSize::kib(64),
            xml_depth: 32,
            header_size: ByteSize::kib(32),
            path_length: 2048,
            listing_members: 100_000,
            properties_per_resource: 128,
            property_size: ByteSize::kib(256),
            locks_per_resource: 32,
            locks_per_caller: 1024,
            links_per_caller: 10_000,
            invitations_per_caller: 10_000,
            lock_timeout: Duration::from_secs(3600),
            connections: NonZeroUsize::new(4096).expect("it is not zero"),
            threads: None,
            handshake_timeout: Duration::from_secs(10),
            stall_timeout: Duration::from_secs(30),
        }
    }
}

impl Limits {
    pub(super) fn check(&self) -> Result<(), String> {
        if self.xml_depth > MAX_XML_DEPTH {
            return Err(format!("xml_depth may be at most {MAX_XML_DEPTH}"));
        }
        if !(ByteSize::kib(1)..=ByteSize::kib(256)).contains(&self.header_size) {
            return Err("header_size must be from 1 KiB to 256 KiB".to_owned());
        }
        Ok(())
    }
}

/// `[boot]`: what machines without a certificate may fetch.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Boot {
    pub(crate) public: Paths,
    /// Where to listen for plain HTTP. Only the public folders are served there.
    pub(crate) http_listen: Option<String>,
    #[serde(deserialize_with = "some_duration")]
    pub(crate) max_link_ttl: Option<Duration>,
    /// The CA that signed the operator's or the ACME certificate. It is needed if machines do not
    /// trust that CA already.
    pub(crate) pointer_ca: Option<PathBuf>,
}

/// `[hosts]`: the settings of enrolled hosts.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Hosts {
    #[serde(deserialize_with = "duration")]
    pub(crate) certificate_lifetime: Duration,
}

impl Default for Hosts {
    fn default() -> Self {
        Self {
            certificate_lifetime: Duration::from_secs(30 * 86_400),
        }
    }
}

/// `[history]`: which old versions are kept.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HistoryConfig {
    pub(crate) paths: Paths,
    /// For each file.
    #[serde(default = "default_keep")]
    pub(crate) keep: NonZeroUsize,
    #[serde(default, deserialize_with = "some_duration")]
    pub(crate) max_age: Option<Duration>,
}

/// `[audit]`: whose reads and changes go on record.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AuditConfig {
    pub(crate) paths: Paths,
    /// Of all its files together.
    #[serde(default = "default_size")]
    pub(crate) size: ByteSize,
}

impl HistoryConfig {
    /// A restore can be undone, even where the configuration keeps nothing any more.
    pub(crate) fn for_restore(configured: Option<&Self>) -> Self {
        Self {
            paths: Paths::all(),
            keep: configured.map_or(NonZeroUsize::MAX, |config| config.keep),
            max_age: None,
        }
    }
}

impl AuditConfig {
    pub(super) fn check(&self) -> Result<(), String> {
        if self.size < ByteSize::mib(1) {
            return Err("the size of [audit] must be at least 1 MiB".to_owned());
        }
        Ok(())
    }
}

fn default_keep() -> NonZeroUsize {
    NonZeroUsize::new(5).expect("it is not zero")
}

fn default_size() -> ByteSize {
    ByteSize::mib(256)
}

#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Paths(Vec<Listed>);

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Listed(StorePath);

impl Paths {
    pub(crate) fn all() -> Self {
        Self(vec![Listed(StorePath::default())])
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &StorePath> {
        self.0.iter().map(|listed| &listed.0)
    }

    pub(crate) fn cover(&self, path: &StorePath) -> bool {
        self.0.iter().any(|listed| listed.0.contains(path))
    }

    /// Whether they cover `path`, or anything below it.
    pub(crate) fn overlap(&self, path: &StorePath) -> bool {
        self.0.iter().any(|listed| listed.0.overlaps(path))
    }
}

impl TryFrom<String> for Listed {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // An empty string, as from a template that went wrong, would cover everything.
        if !text.starts_with('/') || text.contains(['*', '{']) {
            return Err(format!(
                "{text:?} must start with a slash, and takes no patterns"
            ));
        }
        check_no_stray_space(&text)?;
        StorePath::from_text(&text)
            .map(Self)
            .map_err(|error| error.to_string())
    }
}

/// Reads a duration such as `"90s"` or `"1h 30m"`.
pub(super) fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(deserializer)?;
    davkeep_client::duration(&text).map_err(serde::de::Error::custom)
}

pub(super) fn some_duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    duration(deserializer).map(Some)
}

pub(crate) fn check_listen_address(address: &str) -> Result<(), String> {
    match address.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(()),
        _ => Err(format!(
            "{address:?} is no address to listen on; write HOST:PORT, such as 127.0.0.1:8443"
        )),
    }
}

/// A setting for `"/shared "` would look right, and cover nothing.
pub(super) fn check_no_stray_space(path: &str) -> Result<(), String> {
    let is_invisible = |it: char| it.is_whitespace() || matches!(it, '\u{200b}' | '\u{feff}');
    let has_stray = |name: &str| name.trim_matches(is_invisible) != name;
    if path.contains(char::is_control) || path.split('/').any(has_stray) {
        return Err(format!(
            "{path:?} has a control character, or a space at the start or end of a name; take it out"
        ));
    }
    Ok(())
}
