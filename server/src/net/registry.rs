//! The open connections, and which of them gives way at the limit.
//!
//! A client's certificate shows only in its handshake. So a new connection first waits in a lobby, which has a few
//! places beyond the limit. Only once it has shown a certificate can it displace a client that has one.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

/// How long a connection keeps its place for sure: before its first message, and then before its first request.
const TIME_TO_SPEAK: Duration = Duration::from_millis(50);
const TIME_TO_ASK: Duration = Duration::from_secs(1);
const TIME_BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub(crate) struct Registry(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    last_number: u64,
    lobby: Connections,
    admitted: Connections,
    last_warning: Option<Instant>,
}

/// By age, each with the time at which it came here.
type Connections = BTreeMap<u64, (Instant, Arc<Activity>)>;

/// A connection's place in the registry, until it is dropped.
pub(crate) struct Ticket {
    table: Arc<Mutex<Table>>,
    number: u64,
    pub(crate) activity: Arc<Activity>,
}

/// What a connection is doing.
#[derive(Default)]
pub(crate) struct Activity {
    /// It has begun its handshake.
    pub(crate) has_spoken: AtomicBool,
    /// It has shown a client certificate.
    pub(crate) is_known: AtomicBool,
    /// It has sent a request.
    pub(crate) has_asked: AtomicBool,
    /// It was answered before its request's body had been read.
    pub(crate) has_unread_body: AtomicBool,
    /// Requests that are being worked on.
    pub(crate) working: AtomicUsize,
    /// Bodies that are being sent.
    pub(crate) sending: AtomicUsize,
    /// Something was sent since the watchdog last looked.
    pub(crate) progressed: AtomicBool,
    /// The watchdog wants to know whether the client has read anything.
    pub(crate) needs_probe: AtomicBool,
    pub(crate) evicted: Notify,
}

/// Counts one request as being worked on, or one body as being sent, until it is dropped.
pub(crate) struct Busy(Arc<Activity>, fn(&Activity) -> &AtomicUsize);

impl Registry {
    /// A place in the lobby, which has `spare` places and those that `limit` leaves. `None` if it is full for now.
    pub(crate) fn arrive(&self, limit: usize, spare: usize) -> Option<Ticket> {
        let mut table = lock(&self.0);
        if table.lobby.len() >= spare + limit.saturating_sub(table.admitted.len()) {
            table.warn(limit);
            if !table.evict_from_lobby() {
                return None;
            }
        }
        table.last_number += 1;
        let number = table.last_number;
        let activity = Arc::<Activity>::default();
        table
            .lobby
            .insert(number, (Instant::now(), Arc::clone(&activity)));
        Some(Ticket {
            table: Arc::clone(&self.0),
            number,
            activity,
        })
    }

    /// Closes one idle connection that has shown no certificate, if there is one.
    pub(crate) fn evict_stranger(&self) {
        let mut table = lock(&self.0);
        if !table.evict_from_lobby() {
            evict(&mut table.admitted, |_, it| !it.is_known() && it.is_idle());
        }
    }

    pub(crate) fn len(&self) -> usize {
        let table = lock(&self.0);
        table.lobby.len() + table.admitted.len()
    }
}

impl Ticket {
    /// Leaves the lobby. Returns false if the limit is reached, and no connection gives way to this one.
    pub(crate) fn admit(&self, limit: usize) -> bool {
        let mut table = lock(&self.table);
        if !table.lobby.contains_key(&self.number) {
            return false;
        }
        if table.admitted.len() >= limit {
            table.warn(limit);
            if !table.make_room(self.activity.is_known()) {
                return false;
            }
        }
        table.lobby.remove(&self.number);
        table
            .admitted
            .insert(self.number, (Instant::now(), Arc::clone(&self.activity)));
        true
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut table = lock(&self.table);
        table.lobby.remove(&self.number);
        table.admitted.remove(&self.number);
    }
}

impl Table {
    fn make_room(&mut self, is_for_known: bool) -> bool {
        let admitted = &mut self.admitted;
        if evict(admitted, |_, it| !it.is_known() && it.is_idle()) {
            return true;
        }
        is_for_known
            && (evict(admitted, |_, it| !it.is_known())
                || evict(admitted, |age, it| {
                    it.is_idle() && (it.has_asked.load(Relaxed) || age > TIME_TO_ASK)
                }))
    }

    fn evict_from_lobby(&mut self) -> bool {
        evict(&mut self.lobby, |age, it| {
            !it.is_known()
                && age
                    > if it.has_spoken.load(Relaxed) {
                        TIME_TO_ASK
                    } else {
                        TIME_TO_SPEAK
                    }
        })
    }

    fn warn(&mut self, limit: usize) {
        if self
            .last_warning
            .is_none_or(|last| last.elapsed() > TIME_BETWEEN_WARNINGS)
        {
            self.last_warning = Some(Instant::now());
            tracing::warn!(
                "the limit of {limit} connections is reached, so some are closed or have to wait; \
                 raise `connections` in [limits], or the limit on file descriptors"
            );
        }
    }
}

impl Activity {
    pub(crate) fn busy(self: &Arc<Self>, counter: fn(&Self) -> &AtomicUsize) -> Busy {
        counter(self).fetch_add(1, Relaxed);
        Busy(Arc::clone(self), counter)
    }

    /// Whether anything has happened since the last call.
    pub(crate) fn has_progressed(&self) -> bool {
        self.progressed.swap(false, Relaxed) || self.working.load(Relaxed) > 0
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.working.load(Relaxed) == 0 && self.sending.load(Relaxed) == 0
    }

    pub(crate) fn is_known(&self) -> bool {
        self.is_known.load(Relaxed)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        (self.1)(&self.0).fetch_sub(1, Relaxed);
    }
}

/// Closes the oldest connection that `may_go`, which is also told its age.
fn evict(connections: &mut Connections, may_go: impl Fn(Duration, &Activity) -> bool) -> bool {
    let now = Instant::now();
    let victim = connections
        .extract_if(.., |_, (since, activity)| may_go(now - *since, activity))
        .next();
    victim
        .inspect(|(_, (_, activity))| activity.evicted.notify_one())
        .is_some()
}

fn lock(table: &Mutex<Table>) -> MutexGuard<'_, Table> {
    table.lock().unwrap_or_else(PoisonError::into_inner)
}
