//! The open connections, and which of them is closed when the limit is reached.
//!
//! The server learns of a client's certificate only in the handshake. So a new connection is
//! pending at first, and there are a few slots for pending connections beyond the limit. Only after
//! it has shown a certificate can it displace a client that has one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::socket::Activity;

/// How soon to try again when no slot is free.
pub(super) const RETRY_DELAY: Duration = Duration::from_millis(10);
/// A new connection has this long to begin its handshake, before it can be evicted.
const HELLO_GRACE: Duration = Duration::from_millis(50);
/// After that, it has this long to finish the handshake, and then to send its first request.
const REQUEST_GRACE: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Clones share one table.
#[derive(Clone, Default)]
pub(crate) struct Registry(Arc<Mutex<Table>>);

/// A connection's entry in the registry. Dropping it frees the slot.
pub(super) struct Slot {
    table: Arc<Mutex<Table>>,
    id: u64,
    pub(super) activity: Arc<Activity>,
}

#[derive(Default)]
struct Table {
    last_id: u64,
    pending: Connections,
    admitted: Connections,
    last_warning: Option<Instant>,
}

/// IDs only grow, so the oldest connection comes first.
type Connections = BTreeMap<u64, Entry>;

struct Entry {
    /// When the connection became pending, or was admitted.
    since: Instant,
    activity: Arc<Activity>,
}

impl Registry {
    /// Adds a pending connection. Returns `None` if there is no slot for it now.
    ///
    /// Pending connections may use the `spare` slots, and those within `limit` that are free.
    pub(super) fn add_pending(&self, limit: usize, spare: usize) -> Option<Slot> {
        let mut table = self.0.lock();
        let pending_limit = spare + limit.saturating_sub(table.admitted.len());
        if table.pending.len() >= pending_limit {
            table.warn_of_limit(limit);
            if !table.evict_pending() {
                return None;
            }
        }
        table.last_id += 1;
        let id = table.last_id;
        let activity = Arc::<Activity>::default();
        table.pending.insert(id, Entry::new(&activity));
        Some(Slot {
            table: Arc::clone(&self.0),
            id,
            activity,
        })
    }

    /// Closes one idle connection that has shown no certificate, if there is one.
    pub(super) fn evict_unauthenticated(&self) {
        let mut table = self.0.lock();
        if !table.evict_pending() {
            evict_oldest(&mut table.admitted, Entry::is_idle_without_certificate);
        }
    }

    pub(crate) fn len(&self) -> usize {
        let table = self.0.lock();
        table.pending.len() + table.admitted.len()
    }
}

impl Slot {
    /// Turns a pending connection into an admitted one. Returns false if the limit is reached, and
    /// no other connection may be closed for this one.
    pub(super) fn admit(&self, limit: usize) -> bool {
        let mut table = self.table.lock();
        // It may have been evicted meanwhile.
        if !table.pending.contains_key(&self.id) {
            return false;
        }
        if table.admitted.len() >= limit {
            table.warn_of_limit(limit);
            if !table.evict_admitted_for(&self.activity) {
                return false;
            }
        }
        table.pending.remove(&self.id);
        table.admitted.insert(self.id, Entry::new(&self.activity));
        true
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut table = self.table.lock();
        table.pending.remove(&self.id);
        table.admitted.remove(&self.id);
    }
}

impl Table {
    /// Any client may displace an idle one without a certificate. A client with a certificate may
    /// also displace a busy one without, and after that an idle one with a certificate.
    fn evict_admitted_for(&mut self, newcomer: &Activity) -> bool {
        if evict_oldest(&mut self.admitted, Entry::is_idle_without_certificate) {
            return true;
        }
        if !newcomer.has_certificate.get() {
            return false;
        }
        if evict_oldest(&mut self.admitted, |entry| !entry.has_certificate()) {
            return true;
        }
        let now = Instant::now();
        evict_oldest(&mut self.admitted, |entry| {
            let is_past_grace =
                entry.activity.has_sent_request.get() || now - entry.since > REQUEST_GRACE;
            entry.activity.is_idle() && is_past_grace
        })
    }

    fn evict_pending(&mut self) -> bool {
        let now = Instant::now();
        evict_oldest(&mut self.pending, |entry| {
            let grace = if entry.activity.has_sent_hello.get() {
                REQUEST_GRACE
            } else {
                HELLO_GRACE
            };
            !entry.has_certificate() && now - entry.since > grace
        })
    }

    fn warn_of_limit(&mut self, limit: usize) {
        if let Some(last_warning) = self.last_warning
            && last_warning.elapsed() <= WARNING_INTERVAL
        {
            return;
        }
        self.last_warning = Some(Instant::now());
        tracing::warn!(
            "the limit of {limit} connections is reached, so some are closed or have to wait; \
             raise `connections` in [limits], or the limit on file descriptors"
        );
    }
}

impl Entry {
    fn new(activity: &Arc<Activity>) -> Self {
        Self {
            since: Instant::now(),
            activity: Arc::clone(activity),
        }
    }

    fn has_certificate(&self) -> bool {
        self.activity.has_certificate.get()
    }

    fn is_idle_without_certificate(&self) -> bool {
        !self.has_certificate() && self.activity.is_idle()
    }
}

/// Closes the oldest connection that `may_evict` accepts. Returns whether there was one.
fn evict_oldest(connections: &mut Connections, may_evict: impl Fn(&Entry) -> bool) -> bool {
    let mut candidates = connections.extract_if(.., |_, entry| may_evict(entry));
    let Some((_, entry)) = candidates.next() else {
        return false;
    };
    entry.activity.evicted.notify_one();
    true
}
