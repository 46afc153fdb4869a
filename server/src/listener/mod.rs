//! Accepts connections, within the limit.

mod conversation;
mod fragment;
mod registry;
mod socket;

pub(crate) use registry::Registry;

use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::conversation::Conversation;
use crate::doors::Door;
use crate::site::Site;
use crate::threads::Threads;

/// File descriptors that connections may never take, so that files can still be opened.
const RESERVED_DESCRIPTORS: u64 = 32;

pub(crate) async fn accept(
    listener: TcpListener,
    door: Door,
    site: Arc<Site>,
    threads: Threads,
    stop: CancellationToken,
) {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let affordable = usize::try_from(descriptors.saturating_sub(RESERVED_DESCRIPTORS) / 2).unwrap_or(usize::MAX).max(1);
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        // The socket leaves this thread's poller, for that of the thread that will serve it.
        let Ok((stream, address)) = accepted.and_then(|(stream, address)| Ok((stream.into_std()?, address))) else {
            // Most likely out of file descriptors, which passes when a connection closes.
            site.connections.evict();
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let limit = site.settings.borrow().config.limits.connections.get().min(affordable);
        if let Some(ticket) = site.connections.admit(limit) {
            threads
                .spawn(Conversation { door, site: Arc::clone(&site), address, ticket, stop: stop.clone() }.run(stream));
        }
    }
}
