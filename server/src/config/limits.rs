//! The `[limits]` section.

use std::num::NonZeroUsize;
use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;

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
    pub(crate) properties_per_resource: usize,
    pub(crate) property_size: ByteSize,
    pub(crate) locks_per_resource: usize,
    pub(crate) locks_per_caller: usize,
    pub(crate) links_per_caller: usize,
    pub(crate) invitations_per_caller: usize,
    #[serde(deserialize_with = "super::values::duration")]
    pub(crate) lock_timeout: Duration,
    pub(crate) connections: NonZeroUsize,
    /// Without this, there is one thread for each core.
    pub(crate) threads: Option<NonZeroUsize>,
    #[serde(deserialize_with = "super::values::duration")]
    pub(crate) handshake_timeout: Duration,
    #[serde(deserialize_with = "super::values::duration")]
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
