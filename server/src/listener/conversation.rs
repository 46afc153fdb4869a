//! One connection: TLS, then HTTP, under a watchdog.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::StreamExt;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;

use super::fragment::NoFragments;
use super::registry::Ticket;
use super::socket::Socket;
use crate::doors::Door;
use crate::reply::Body;
use crate::router::{self, Visitor};
use crate::site::{Settings, Site};

const LINGER: Duration = Duration::from_secs(2);
/// The watchdog looks this often per stall timeout.
const LOOKS: u32 = 4;

pub(super) struct Conversation {
    pub(super) door: Door,
    pub(super) site: Arc<Site>,
    pub(super) address: SocketAddr,
    pub(super) ticket: Ticket,
    pub(super) stop: CancellationToken,
}

impl Conversation {
    pub(super) async fn run(self, stream: std::net::TcpStream) {
        let Ok(mut stream) = TcpStream::from_std(stream) else { return };
        let _ = stream.set_nodelay(true);
        let whole = async {
            let socket = Socket::new(&mut stream, &self.ticket.activity);
            match self.door {
                Door::Dav | Door::Boot => self.secure(socket).await,
                Door::Public | Door::Challenge => Box::pin(self.converse(socket, None, false)).await,
            }
            // Closing with unread input resets the connection, and the client would lose our refusal or alert.
            let _ = stream.shutdown().await;
            self.stop.run_until_cancelled(timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink()))).await;
        };
        tokio::select! {
            biased;
            () = whole => {}
            () = self.ticket.activity.evicted.notified() => {}
        }
    }

    async fn secure(&self, socket: Socket<'_>) {
        let limit = self.site.settings.borrow().config.limits.handshake_timeout;
        match self.stop.run_until_cancelled(timeout(limit, Box::pin(self.handshake(socket)))).await {
            // An ACME validator has had its answer in the handshake, and has shown no certificate.
            Some(Ok(Ok(stream))) if stream.get_ref().1.alpn_protocol() == Some(davkeep_certs::acme::ALPN) => {}
            Some(Ok(Ok(stream))) => {
                let session = stream.get_ref().1;
                let (chain, is_h2) =
                    (session.peer_certificates().map(<[_]>::to_vec), session.alpn_protocol() == Some(b"h2"));
                self.ticket.activity.is_known.store(chain.is_some(), Ordering::Relaxed);
                self.converse(stream, chain, is_h2).await;
            }
            Some(Ok(Err(error))) if error.kind() == std::io::ErrorKind::InvalidData => {
                self.site.status.count_refused_handshake();
                tracing::info!(target: "access", { client = %self.address.ip(), reason = error.to_string() }, "handshake refused");
            }
            _ => {}
        }
    }

    async fn handshake<'a>(&self, socket: Socket<'a>) -> std::io::Result<Box<TlsStream<Socket<'a>>>> {
        let start = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), socket).await?;
        let local = || start.io.stream.local_addr().ok().map(|address| address.ip().to_canonical());
        let hello = start.client_hello();
        let config = self
            .site
            .proofs
            .tls(&hello)
            .unwrap_or_else(|| self.site.settings.borrow().tls.choose(self.door, &hello, local));
        start.into_stream(config).await.map(Box::new)
    }

    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        chain: Option<Vec<CertificateDer<'static>>>,
        is_h2: bool,
    ) {
        let mut changes = self.site.settings.subscribe();
        let Some(first) = self.visitor(Arc::clone(&changes.borrow_and_update()), chain.as_deref()) else { return };
        let limits = first.settings.config.limits.clone();
        let visitor = ArcSwap::from_pointee(first);

        let service = service_fn(|request: http::Request<hyper::body::Incoming>| {
            let (site, visitor, activity) =
                (Arc::clone(&self.site), Visitor::clone(&visitor.load()), Arc::clone(&self.ticket.activity));
            let working = activity.busy(|it| &it.working);
            async move {
                let response = router::respond(site, visitor, request).await.map(|body| match body {
                    Body::Streamed(chunks) => {
                        let sending = activity.busy(|it| &it.sending);
                        Body::streamed(chunks.inspect(move |_| _ = &sending))
                    }
                    whole => whole,
                });
                drop(working);
                Ok::<_, Infallible>(response)
            }
        });
        // Ends when the client has lost its right to be here, whatever it is in the middle of.
        let trusted = async {
            while changes.changed().await.is_ok() {
                let Some(next) = self.visitor(Arc::clone(&changes.borrow_and_update()), chain.as_deref()) else {
                    return;
                };
                visitor.store(Arc::new(next));
            }
        };
        let header_size = limits.header_size.0 as u32;
        let http = async {
            if is_h2 {
                let mut builder = http2::Builder::new(TokioExecutor::new());
                let connection = builder
                    .max_header_list_size(header_size)
                    .max_concurrent_streams(100)
                    .serve_connection(TokioIo::new(stream), service);
                self.until_stopped(Box::pin(connection).as_mut(), http2::Connection::graceful_shutdown).await;
            } else {
                let stream = NoFragments { stream, activity: &self.ticket.activity };
                let connection = http1::Builder::new()
                    .max_header_size(header_size as usize)
                    .serve_connection(TokioIo::new(stream), service);
                self.until_stopped(pin!(connection), http1::Connection::graceful_shutdown).await;
            }
        };
        tokio::select! {
            biased;
            () = trusted => {}
            () = http => {}
            () = self.stalled(limits.stall_timeout) => {}
        }
    }

    /// `None` if these settings do not admit the client.
    fn visitor(&self, settings: Arc<Settings>, chain: Option<&[CertificateDer<'static>]>) -> Option<Visitor> {
        let identity = chain.map(|chain| settings.verifier.identify(chain)).transpose().ok()?;
        (self.door != Door::Dav || identity.is_some() || settings.passwords.is_some()).then_some(Visitor {
            door: self.door,
            address: self.address,
            settings,
            identity,
        })
    }

    async fn until_stopped<C: Future>(&self, mut connection: Pin<&mut C>, wind_down: fn(Pin<&mut C>)) {
        if self.stop.run_until_cancelled(connection.as_mut()).await.is_none() {
            wind_down(connection.as_mut());
            connection.await;
        }
    }

    /// Ends when nothing was worked on or sent for `limit`: an idle client, slow headers, or a reader that has stopped.
    async fn stalled(&self, limit: Duration) {
        let mut quiet = 0;
        while quiet < LOOKS {
            tokio::time::sleep(limit / LOOKS).await;
            quiet = if self.ticket.activity.has_progressed() { 0 } else { quiet + 1 };
        }
    }
}
