//! Accepts connections, within the limit.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::connection::Conversation;
use super::registry::Ticket;
use crate::net::listeners::Door;
use crate::net::threads::Threads;
use crate::routes::context::Site;

/// How soon to look again for a free place.
pub(crate) const PAUSE: Duration = Duration::from_millis(10);

pub(crate) async fn accept(
    listener: TcpListener,
    door: Door,
    site: Arc<Site>,
    threads: Threads,
    stop: CancellationToken,
) {
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        // The socket leaves this thread's poller, for that of the thread that will serve it.
        let Ok((stream, address)) =
            accepted.and_then(|(stream, address)| Ok((stream.into_std()?, address)))
        else {
            // Most likely out of file descriptors, which passes when a connection closes.
            site.connections.evict_stranger();
            tokio::time::sleep(PAUSE).await;
            continue;
        };
        let Some(ticket) = stop.run_until_cancelled(place_in_lobby(&site)).await else {
            return;
        };
        // No other listener asks for a certificate, so there is nothing to wait for.
        if door == Door::Dav || ticket.admit(site.connection_limit()) {
            threads.spawn(
                Conversation {
                    door,
                    site: Arc::clone(&site),
                    address,
                    ticket,
                    stop: stop.clone(),
                }
                .run(stream),
            );
        }
    }
}

/// Meanwhile further connections wait in the kernel's queue.
async fn place_in_lobby(site: &Site) -> Ticket {
    loop {
        if let Some(ticket) = site
            .connections
            .arrive(site.connection_limit(), site.budget.spare)
        {
            return ticket;
        }
        tokio::time::sleep(PAUSE).await;
    }
}
