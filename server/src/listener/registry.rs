//! The open connections, so that at the limit an idle one can make room for a new one.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

type Table = Mutex<(u64, BTreeMap<u64, Arc<Activity>>)>;

/// The next number, and the connections by age.
#[derive(Default)]
pub(crate) struct Registry(Arc<Table>);

/// A connection's place in the registry, until it is dropped.
pub(super) struct Ticket {
    table: Arc<Table>,
    number: u64,
    pub(super) activity: Arc<Activity>,
}

/// What a connection is doing.
#[derive(Default)]
pub(super) struct Activity {
    /// It has shown a client certificate.
    pub(super) is_known: AtomicBool,
    /// Requests that are being worked on.
    pub(super) working: AtomicUsize,
    /// Bodies that are being sent.
    pub(super) sending: AtomicUsize,
    /// Something was sent since the watchdog last looked.
    pub(super) progressed: AtomicBool,
    pub(super) evicted: Notify,
}

/// Counts one request as being worked on, or one body as being sent, until it is dropped.
pub(super) struct Busy(Arc<Activity>, fn(&Activity) -> &AtomicUsize);

impl Registry {
    /// `None` if the limit is reached and every connection is busy.
    pub(super) fn admit(&self, limit: usize) -> Option<Ticket> {
        if self.len() >= limit && !self.evict() {
            return None;
        }
        let (mut table, activity) = (lock(&self.0), Arc::<Activity>::default());
        table.0 += 1;
        let number = table.0;
        table.1.insert(number, Arc::clone(&activity));
        Some(Ticket { table: Arc::clone(&self.0), number, activity })
    }

    /// Closes the oldest idle connection, a stranger's before that of any known client.
    pub(super) fn evict(&self) -> bool {
        let open = &mut lock(&self.0).1;
        let oldest = |known: bool| {
            open.iter().find(|(_, it)| it.is_known.load(Relaxed) == known && it.is_idle()).map(|(number, _)| *number)
        };
        let victim = oldest(false).or_else(|| oldest(true)).and_then(|number| open.remove(&number));
        victim.inspect(|activity| activity.evicted.notify_one()).is_some()
    }

    pub(crate) fn len(&self) -> usize {
        lock(&self.0).1.len()
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        lock(&self.table).1.remove(&self.number);
    }
}

impl Activity {
    pub(super) fn busy(self: &Arc<Self>, counter: fn(&Self) -> &AtomicUsize) -> Busy {
        counter(self).fetch_add(1, Relaxed);
        Busy(Arc::clone(self), counter)
    }

    /// Whether anything has happened since the last call.
    pub(super) fn has_progressed(&self) -> bool {
        self.progressed.swap(false, Relaxed) || self.working.load(Relaxed) > 0
    }

    fn is_idle(&self) -> bool {
        self.working.load(Relaxed) == 0 && self.sending.load(Relaxed) == 0
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        (self.1)(&self.0).fetch_sub(1, Relaxed);
    }
}

fn lock(table: &Table) -> MutexGuard<'_, (u64, BTreeMap<u64, Arc<Activity>>)> {
    table.lock().unwrap_or_else(PoisonError::into_inner)
}
