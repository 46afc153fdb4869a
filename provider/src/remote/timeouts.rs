use std::time::Duration;

/// How long to wait for a host, and how often to try again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    pub(crate) connect: Duration,
    /// How long a transfer may make no progress.
    pub(crate) idle: Duration,
    pub(crate) max_retries: usize,
}
