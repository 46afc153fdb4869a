//! The `[history]` and `[audit]` sections.

use std::num::NonZeroUsize;
use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;

use super::paths::Paths;

/// `[history]`: which old versions are kept.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HistoryConfig {
    pub(crate) paths: Paths,
    /// For each file.
    #[serde(default = "default_keep")]
    pub(crate) keep: NonZeroUsize,
    #[serde(default, deserialize_with = "super::values::some_duration")]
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
