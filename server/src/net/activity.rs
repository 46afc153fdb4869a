//! What a connection is doing. The stall timer and the connection limit go by this.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct Activity {
    /// The client has begun its TLS handshake.
    pub(super) has_sent_hello: Flag,
    /// The client has shown a certificate.
    pub(super) has_certificate: Flag,
    pub(super) has_sent_request: Flag,
    /// A request was answered before its body had been read.
    pub(super) has_unread_body: Flag,
    /// Something was sent since the last call of [`Activity::take_progress`].
    pub(super) has_written: Flag,
    /// The stall timer wants to know whether the client has read anything.
    pub(super) needs_probe: Flag,
    /// Wakes the connection when it has to close to make room for another.
    pub(super) evicted: Notify,
    open_requests: AtomicUsize,
    open_bodies: AtomicUsize,
}

/// A boolean that threads share. It orders no other memory.
#[derive(Default)]
pub(super) struct Flag(AtomicBool);

/// Counts one request as being worked on, until it is dropped.
pub(super) struct RequestGuard(Arc<Activity>);

/// Counts one response body as being sent, until it is dropped.
pub(super) struct BodyGuard(Arc<Activity>);

impl Activity {
    pub(super) fn start_request(self: &Arc<Self>) -> RequestGuard {
        self.open_requests.fetch_add(1, Relaxed);
        self.has_sent_request.set();
        RequestGuard(Arc::clone(self))
    }

    pub(super) fn start_body(self: &Arc<Self>) -> BodyGuard {
        self.open_bodies.fetch_add(1, Relaxed);
        BodyGuard(Arc::clone(self))
    }

    /// Whether anything was sent since the last call, or a request is being worked on.
    pub(super) fn take_progress(&self) -> bool {
        self.has_written.take() || self.is_handling_request()
    }

    pub(super) fn is_handling_request(&self) -> bool {
        self.open_requests.load(Relaxed) > 0
    }

    pub(super) fn is_idle(&self) -> bool {
        !self.is_handling_request() && self.open_bodies.load(Relaxed) == 0
    }
}

impl Flag {
    pub(super) fn get(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub(super) fn set(&self) {
        self.0.store(true, Relaxed);
    }

    /// Clears the flag, and returns whether it was set.
    pub(super) fn take(&self) -> bool {
        self.0.swap(false, Relaxed)
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        self.0.open_requests.fetch_sub(1, Relaxed);
    }
}

impl Drop for BodyGuard {
    fn drop(&mut self) {
        self.0.open_bodies.fetch_sub(1, Relaxed);
    }
}
