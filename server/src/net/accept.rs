//! Accepts connections, within the limit.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::connection::ClientConnection;
use super::registry::{RETRY_DELAY, Slot};
use super::shared::Shared;
use super::threads::Threads;
use crate::routes::ListenerKind;

/// Hands each new connection to a thread, until `stop` is cancelled.
pub(crate) async fn accept(
    listener: TcpListener,
    kind: ListenerKind,
    shared: Arc<Shared>,
    threads: Threads,
    stop: CancellationToken,
) {
    while let Some(accepted) = stop.run_until_cancelled(next_stream(&listener)).await {
        let Ok((stream, address)) = accepted else {
            // Most likely the process is out of file descriptors. Closing a connection frees one.
            shared.connections.evict_unauthenticated();
            tokio::time::sleep(RETRY_DELAY).await;
            continue;
        };
        let Some(slot) = stop.run_until_cancelled(wait_for_slot(&shared)).await else {
            return;
        };
        // Only the WebDAV listener asks for a certificate. On the others the handshake would tell
        // nothing more, so a connection is admitted or dropped at once.
        if kind != ListenerKind::Dav && !slot.admit(shared.connection_limit()) {
            continue;
        }
        let connection = ClientConnection {
            kind,
            shared: Arc::clone(&shared),
            address,
            slot,
            stop: stop.clone(),
        };
        threads.spawn(connection.run(stream));
    }
}

/// The stream is taken off this thread's poller, so that the thread that serves it can poll it.
async fn next_stream(listener: &TcpListener) -> io::Result<(TcpStream, SocketAddr)> {
    let (stream, address) = listener.accept().await?;
    Ok((stream.into_std()?, address))
}

/// Meanwhile, further connections wait in the kernel's queue.
async fn wait_for_slot(shared: &Shared) -> Slot {
    let spare = shared.budget.spare_connections;
    loop {
        let limit = shared.connection_limit();
        if let Some(slot) = shared.connections.add_pending(limit, spare) {
            return slot;
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}
