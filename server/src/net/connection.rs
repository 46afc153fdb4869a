//! One connection from start to end: accepting it, the handshake, admission, HTTP, and the close.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::registry::{RETRY_DELAY, Slot};
use super::session::{CLOSE_TIMEOUT, Ending, HttpSession};
use super::shared::Shared;
use super::socket::Socket;
use super::threads::Threads;
use super::tls;
use crate::routes::ListenerKind;

/// How long a connection that has ended still reads and discards input.
const LINGER: Duration = Duration::from_secs(2);
/// The same, for a client that is still sending a body that was refused.
const LINGER_FOR_BODY: Duration = Duration::from_secs(3600);
const DISCARD_BUFFER_LEN: usize = 64 << 10;

pub(super) struct ClientConnection {
    pub(super) kind: ListenerKind,
    pub(super) shared: Arc<Shared>,
    pub(super) address: SocketAddr,
    pub(super) slot: Slot,
    pub(super) stop: CancellationToken,
}

impl ClientConnection {
    /// Serves the connection until it ends or is evicted.
    pub(super) async fn run(self, stream: std::net::TcpStream) {
        let Ok(mut stream) = TcpStream::from_std(stream) else {
            return;
        };
        let _ = stream.set_nodelay(true);
        tokio::select! {
            biased;
            () = self.serve(&mut stream) => {}
            () = self.slot.activity.evicted.notified() => {}
        }
    }

    async fn serve(&self, stream: &mut TcpStream) {
        let socket = Socket::new(stream, &self.slot.activity);
        match self.kind {
            ListenerKind::Dav | ListenerKind::Boot => self.serve_tls(socket).await,
            ListenerKind::Local | ListenerKind::Public | ListenerKind::Challenge => {
                Box::pin(self.session().serve(socket)).await;
            }
        }
        self.stop.run_until_cancelled(self.linger(stream)).await;
    }

    async fn serve_tls(&self, socket: Socket<'_>) {
        let handshake = tls::accept(socket, self.kind, self.address.ip(), &self.shared);
        let Some(Some(mut stream)) = self.stop.run_until_cancelled(Box::pin(handshake)).await
        else {
            return;
        };
        let (_, tls) = stream.get_ref();
        // An ACME validator has had its answer in the handshake. It has shown no certificate, so
        // it must get no further.
        if tls.alpn_protocol() == Some(davkeep_certs::acme::ALPN) {
            return;
        }
        let mut session = self.session();
        session.is_http2 = tls.alpn_protocol() == Some(b"h2");
        if let Some(chain) = tls.peer_certificates() {
            session.client_chain = Some(chain.to_vec());
            self.slot.activity.has_certificate.set();
        }

        // The other listeners admit a connection before its handshake.
        let is_admitted = self.kind != ListenerKind::Dav || self.wait_for_admission().await;
        if !is_admitted || session.serve(&mut stream).await == Ending::SendCloseNotify {
            let _ = timeout(CLOSE_TIMEOUT, stream.shutdown()).await;
        }
    }

    /// A session of HTTP/1, for a client without a certificate.
    fn session(&self) -> HttpSession<'_> {
        HttpSession {
            kind: self.kind,
            address: &self.address,
            shared: &self.shared,
            activity: &self.slot.activity,
            stop: &self.stop,
            client_chain: None,
            is_http2: false,
        }
    }

    /// Returns whether the connection was admitted. Only a client with a certificate waits.
    async fn wait_for_admission(&self) -> bool {
        let admission = async {
            while !self.slot.admit(self.shared.connection_limit()) {
                if !self.slot.activity.has_certificate.get() {
                    return false;
                }
                tokio::time::sleep(RETRY_DELAY).await;
            }
            true
        };
        let stall_timeout = self.shared.limit(|limits| limits.stall_timeout);
        let outcome = self
            .stop
            .run_until_cancelled(timeout(stall_timeout, admission))
            .await;
        matches!(outcome, Some(Ok(true)))
    }

    /// Reads and discards what the client still sends.
    ///
    /// Closing a socket with unread input resets the connection. The client would then lose the
    /// server's last response or alert.
    async fn linger(&self, stream: &mut TcpStream) {
        let _ = stream.shutdown().await;
        let mut total_timeout = LINGER;
        let mut read_timeout = LINGER;
        // Many clients send the whole body before they read.
        if self.slot.activity.has_unread_body.get() {
            total_timeout = LINGER_FOR_BODY;
            read_timeout = self.shared.limit(|limits| limits.stall_timeout);
        }
        let mut buffer = Vec::with_capacity(DISCARD_BUFFER_LEN);
        let discard = async {
            while let Ok(Ok(1..)) = timeout(read_timeout, stream.read_buf(&mut buffer)).await {
                buffer.clear();
            }
        };
        let _ = timeout(total_timeout, discard).await;
    }
}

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
async fn next_stream(listener: &TcpListener) -> io::Result<(std::net::TcpStream, SocketAddr)> {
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
