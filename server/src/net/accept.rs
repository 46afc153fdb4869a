//! Accepts connections, within the limit.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::connection::ClientConnection;
use super::registry::Ticket;
use crate::net::shared::Shared;
use crate::net::threads::Threads;
use crate::routes::ListenerKind;

/// How soon to look again for a free place.
pub(crate) const PAUSE: Duration = Duration::from_millis(10);

pub(crate) async fn accept(
    listener: TcpListener,
    kind: ListenerKind,
    shared: Arc<Shared>,
    threads: Threads,
    stop: CancellationToken,
) {
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        // The socket leaves this thread's poller, for that of the thread that will serve it.
        let Ok((stream, address)) =
            accepted.and_then(|(stream, address)| Ok((stream.into_std()?, address)))
        else {
            // Most likely out of file descriptors, which passes when a connection closes.
            shared.connections.evict_stranger();
            tokio::time::sleep(PAUSE).await;
            continue;
        };
        let Some(ticket) = stop.run_until_cancelled(place_in_lobby(&shared)).await else {
            return;
        };
        // No other listener asks for a certificate, so there is nothing to wait for.
        if kind == ListenerKind::Dav || ticket.admit(shared.connection_limit()) {
            threads.spawn(
                ClientConnection {
                    kind,
                    shared: Arc::clone(&shared),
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
async fn place_in_lobby(shared: &Shared) -> Ticket {
    loop {
        if let Some(ticket) = shared
            .connections
            .arrive(shared.connection_limit(), shared.budget.spare)
        {
            return ticket;
        }
        tokio::time::sleep(PAUSE).await;
    }
}
