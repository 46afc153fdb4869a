//! What all connections of one running server share.

use std::sync::Arc;

use tokio::sync::watch;

use super::registry::Registry;
use super::threads::Budget;
use super::tls::Tls;
use crate::config::Limits;
use crate::routes::{Context, Settings};

pub(crate) struct Shared {
    pub(crate) context: Arc<Context>,
    pub(crate) budget: Budget,
    pub(crate) connections: Registry,
    /// Open connections watch it, so that a revocation reaches them.
    pub(crate) current: watch::Sender<Snapshot>,
}

/// All that a reload, a renewal or a revocation can change. It is replaced as a whole.
pub(crate) struct Snapshot {
    pub(crate) tls: Tls,
    pub(crate) settings: Arc<Settings>,
}

impl Shared {
    /// Connections come first. So whoever sees the new settings in the context knows that no
    /// further request is served under the old ones.
    pub(crate) fn replace(&self, snapshot: Snapshot) {
        let settings = Arc::clone(&snapshot.settings);
        let old = Arc::clone(&self.current.borrow().settings);
        settings.policy.verifier.take_over(&old.policy.verifier);
        self.current.send_replace(snapshot);
        self.context.latest.send_replace(settings);
    }

    /// Reads one of the limits that are in force.
    pub(super) fn limit<T>(&self, pick: impl FnOnce(&Limits) -> T) -> T {
        pick(&self.current.borrow().settings.config.limits)
    }

    pub(super) fn connection_limit(&self) -> usize {
        let configured = self.limit(|limits| limits.connections.get());
        configured.min(self.budget.connections)
    }
}
