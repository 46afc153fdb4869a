//! One connection: TLS, then HTTP, under a watchdog.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::{StreamExt, stream};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;

use super::accept::PAUSE;
use super::fragment::NoFragments;
use super::registry::Ticket;
use super::socket::Socket;
use crate::access::RejectedCertificate;
use crate::http::Body;
use crate::net::shared::Shared;
use crate::routes::ListenerKind;
use crate::routes::Settings;
use crate::routes::{self, Peer};

/// How long a connection that has ended still takes input: usually, and from a client that is sending a refused body.
const LINGER: Duration = Duration::from_secs(2);
const LINGER_FOR_BODY: Duration = Duration::from_secs(3600);
/// How long an idle connection gets to take its leave, when the server stops or closes it.
const FAREWELL: Duration = Duration::from_millis(200);
/// The watchdog looks this often per stall timeout.
const LOOKS: u32 = 4;

pub(crate) struct ClientConnection {
    pub(crate) kind: ListenerKind,
    pub(crate) shared: Arc<Shared>,
    pub(crate) address: SocketAddr,
    pub(crate) ticket: Ticket,
    pub(crate) stop: CancellationToken,
}

impl ClientConnection {
    pub(crate) async fn run(self, stream: std::net::TcpStream) {
        let Ok(mut stream) = TcpStream::from_std(stream) else {
            return;
        };
        let _ = stream.set_nodelay(true);
        let whole = async {
            let socket = Socket::new(&mut stream, &self.ticket.activity);
            match self.kind {
                ListenerKind::Dav | ListenerKind::Boot => self.secure(socket).await,
                ListenerKind::Public | ListenerKind::Challenge => {
                    _ = Box::pin(self.converse(socket, None, false)).await
                }
            }
            self.stop
                .run_until_cancelled(self.linger(&mut stream))
                .await;
        };
        tokio::select! {
            biased;
            () = whole => {}
            () = self.ticket.activity.evicted.notified() => {}
        }
    }

    /// Closing with unread input resets the connection, and the client would lose our refusal or alert.
    async fn linger(&self, stream: &mut TcpStream) {
        let _ = stream.shutdown().await;
        // Many clients send the whole body before they read.
        let (longest, longest_pause) =
            if self.ticket.activity.has_unread_body.load(Ordering::Relaxed) {
                (
                    LINGER_FOR_BODY,
                    self.shared.limit(|limits| limits.stall_timeout),
                )
            } else {
                (LINGER, LINGER)
            };
        let mut scrap = Vec::with_capacity(64 << 10);
        let drain = async {
            while let Ok(Ok(1..)) = timeout(longest_pause, stream.read_buf(&mut scrap)).await {
                scrap.clear();
            }
        };
        let _ = timeout(longest, drain).await;
    }

    async fn secure(&self, socket: Socket<'_>) {
        let limit = self.shared.limit(|limits| limits.handshake_timeout);
        let handshake = timeout(
            limit,
            Box::pin(RejectedCertificate::during(self.handshake(socket))),
        );
        match self.stop.run_until_cancelled(handshake).await {
            // An ACME validator has had its answer in the handshake, and has shown no certificate.
            Some(Ok((Ok(stream), _)))
                if stream.get_ref().1.alpn_protocol() == Some(davkeep_certs::acme::ALPN) => {}
            Some(Ok((Ok(mut stream), _))) => {
                let session = stream.get_ref().1;
                let chain = session.peer_certificates().map(<[_]>::to_vec);
                let is_h2 = session.alpn_protocol() == Some(b"h2");
                self.ticket
                    .activity
                    .is_known
                    .store(chain.is_some(), Ordering::Relaxed);
                let has_room = self.kind != ListenerKind::Dav || self.leave_lobby().await;
                if !has_room || self.converse(&mut stream, chain, is_h2).await {
                    let _ = timeout(FAREWELL, stream.shutdown()).await;
                }
            }
            Some(Ok((Err(error), refused))) if error.kind() == std::io::ErrorKind::InvalidData => {
                self.shared.context.status.count_refused_handshake();
                let reason = refused
                    .as_ref()
                    .and_then(|it| it.reason)
                    .map_or_else(|| error.to_string(), str::to_owned);
                let name = refused.as_ref().and_then(|it| it.name.as_ref());
                let serial = refused
                    .as_ref()
                    .map(|it| tracing::field::display(&it.serial));
                tracing::info!(target: "access", { client = %self.address.ip(), reason, name, serial }, "handshake refused");
            }
            _ => {}
        }
    }

    /// Returns whether there is room. A client with a certificate waits for it.
    async fn leave_lobby(&self) -> bool {
        let longest = self.shared.limit(|limits| limits.stall_timeout);
        let wait = async {
            while !self.ticket.admit(self.shared.connection_limit()) {
                if !self.ticket.activity.is_known() {
                    return false;
                }
                tokio::time::sleep(PAUSE).await;
            }
            true
        };
        matches!(
            self.stop.run_until_cancelled(timeout(longest, wait)).await,
            Some(Ok(true))
        )
    }

    async fn handshake<'a>(
        &self,
        socket: Socket<'a>,
    ) -> std::io::Result<Box<TlsStream<Socket<'a>>>> {
        let start = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), socket).await?;
        self.ticket
            .activity
            .has_spoken
            .store(true, Ordering::Relaxed);
        let local = || {
            start
                .io
                .stream
                .local_addr()
                .ok()
                .map(|address| address.ip().to_canonical())
        };
        let hello = start.client_hello();
        let config = self.shared.context.proofs.tls(&hello).unwrap_or_else(|| {
            self.shared
                .current
                .borrow()
                .tls
                .choose(self.kind, &hello, local)
        });
        start.into_stream(config).await.map(Box::new)
    }

    /// Returns whether the connection is still to be closed in good order. Where hyper has ended it, that is done.
    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        chain: Option<Vec<CertificateDer<'static>>>,
        is_h2: bool,
    ) -> bool {
        let mut changes = self.shared.current.subscribe();
        let Some(first) = self.peer(
            Arc::clone(&changes.borrow_and_update().settings),
            chain.as_deref(),
        ) else {
            return false;
        };
        let stream = TokioIo::new(NoFragments::new(stream, self.address.ip(), is_h2));
        let limits = first.settings.config.limits.clone();
        let peer = ArcSwap::from_pointee(first);

        let service = service_fn(|request: http::Request<hyper::body::Incoming>| {
            let (shared, peer, activity) = (
                Arc::clone(&self.shared.context),
                Peer::clone(&peer.load()),
                Arc::clone(&self.ticket.activity),
            );
            let working = activity.busy(|it| &it.working);
            activity.has_asked.store(true, Ordering::Relaxed);
            async move {
                let mut response = routes::respond(shared, peer, request).await;
                if response.headers().contains_key(http::header::CONNECTION) {
                    activity.has_unread_body.store(true, Ordering::Relaxed);
                }
                if let Body::Streamed(chunks) = &mut response.body_mut().body {
                    let sending = activity.busy(|it| &it.sending);
                    *chunks = std::mem::replace(chunks, stream::empty().boxed())
                        .inspect(move |_| _ = &sending)
                        .boxed();
                }
                drop(working);
                Ok::<_, Infallible>(response)
            }
        });
        // Ends when the client has lost its right to be here, whatever it is in the middle of.
        let trusted = async {
            while changes.changed().await.is_ok() {
                let Some(next) = self.peer(
                    Arc::clone(&changes.borrow_and_update().settings),
                    chain.as_deref(),
                ) else {
                    return;
                };
                peer.store(Arc::new(next));
            }
        };
        let header_size = limits.header_size.0 as u32;
        let http = async {
            if is_h2 {
                let mut builder = http2::Builder::new(TokioExecutor::new());
                let connection = builder
                    .max_header_list_size(header_size)
                    .max_concurrent_streams(100)
                    .serve_connection(stream, service);
                self.until_stopped(
                    Box::pin(connection).as_mut(),
                    http2::Connection::graceful_shutdown,
                )
                .await
            } else {
                let connection = http1::Builder::new()
                    .max_header_size(header_size as usize)
                    .serve_connection(stream, service);
                self.until_stopped(pin!(connection), http1::Connection::graceful_shutdown)
                    .await
            }
        };
        // Pinned here, so that its requests are still there to be counted.
        let mut http = pin!(http);
        tokio::select! {
            biased;
            () = trusted => {}
            has_ended = &mut http => {
                if has_ended {
                    return false;
                }
            }
            () = self.stalled(limits.stall_timeout) => {}
        }
        // With close_notify, a response that was cut off would look whole.
        self.ticket.activity.is_idle()
    }

    /// `None` if these settings do not admit the client.
    fn peer(
        &self,
        settings: Arc<Settings>,
        chain: Option<&[CertificateDer<'static>]>,
    ) -> Option<Peer> {
        let identity = chain
            .map(|chain| settings.policy.verifier.identify(chain))
            .transpose()
            .ok()?;
        (self.kind != ListenerKind::Dav
            || identity.is_some()
            || settings.policy.passwords.is_some())
        .then_some(Peer {
            listener: self.kind,
            address: self.address,
            settings,
            identity,
        })
    }

    /// Returns whether hyper has ended the connection. At a stop, it would wait for a client that sends nothing.
    async fn until_stopped<C: Future>(
        &self,
        mut connection: Pin<&mut C>,
        wind_down: fn(Pin<&mut C>),
    ) -> bool {
        if self
            .stop
            .run_until_cancelled(connection.as_mut())
            .await
            .is_some()
        {
            return true;
        }
        wind_down(connection.as_mut());
        while timeout(FAREWELL, connection.as_mut()).await.is_err() {
            if !self.ticket.activity.has_progressed() && self.ticket.activity.is_idle() {
                return false;
            }
        }
        true
    }

    /// Ends when nothing was worked on or sent for `limit`: an idle client, slow headers, or a reader that has stopped.
    async fn stalled(&self, limit: Duration) {
        let mut quiet = 0;
        while quiet < LOOKS {
            tokio::time::sleep(limit / LOOKS).await;
            self.ticket
                .activity
                .needs_probe
                .store(true, Ordering::Relaxed);
            quiet = if self.ticket.activity.has_progressed() {
                0
            } else {
                quiet + 1
            };
        }
    }
}
