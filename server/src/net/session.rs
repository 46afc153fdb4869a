//! Serves HTTP on one connection, for as long as the client is trusted and makes progress.

use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::{StreamExt, stream};
use http::Extensions;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OnceCell, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::fragment::FragmentFilter;
use super::shared::{Shared, Snapshot};
use super::socket::Activity;
use crate::audit::AuditEntry;
use crate::http::{Body, LoggedBody};
use crate::routes::{self, HangUp, ListenerKind, Peer};

/// How long an idle connection gets for an orderly close.
pub(super) const CLOSE_TIMEOUT: Duration = Duration::from_millis(200);
const CHECKS_PER_STALL_TIMEOUT: u32 = 4;
const MAX_HTTP2_STREAMS: u32 = 100;

static IRREGULAR_SPELLINGS: OnceCell<Extensions> = OnceCell::const_new();

pub(super) struct HttpSession<'a> {
    pub(super) kind: ListenerKind,
    pub(super) address: &'a SocketAddr,
    pub(super) shared: &'a Shared,
    pub(super) activity: &'a Arc<Activity>,
    pub(super) stop: &'a CancellationToken,
    pub(super) client_chain: Option<Vec<CertificateDer<'static>>>,
    pub(super) is_http2: bool,
}

/// What is left to do for a TLS connection whose session has ended.
#[derive(PartialEq)]
pub(super) enum Ending {
    SendCloseNotify,
    /// Either hyper has closed the connection, or the client must see that it was cut off.
    Drop,
}

impl HttpSession<'_> {
    pub(super) async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> Ending {
        let mut snapshots = self.shared.current.subscribe();
        let Some(first_peer) = self.identify(&mut snapshots) else {
            return Ending::Drop;
        };
        let header_size = first_peer.settings.config.limits.header_size.0 as u32;
        let stall_timeout = first_peer.settings.config.limits.stall_timeout;
        let peer = ArcSwap::from_pointee(first_peer);
        let stream = TokioIo::new(FragmentFilter::new(
            stream,
            self.address.ip(),
            self.is_http2,
        ));
        let service = service_fn(|request| self.respond(Peer::clone(&peer.load()), request));

        // This is pinned outside `select!`, so that its requests still count as open after that.
        let mut http = pin!(async {
            if self.is_http2 {
                let connection = http2::Builder::new(TokioExecutor::new())
                    .max_header_list_size(header_size)
                    .max_concurrent_streams(MAX_HTTP2_STREAMS)
                    .serve_connection(stream, service);
                let mut connection = Box::pin(connection);
                self.drive(connection.as_mut(), http2::Connection::graceful_shutdown)
                    .await
            } else {
                let connection = http1::Builder::new()
                    .max_header_size(header_size as usize)
                    // GRUB and libest know a header only in its usual spelling.
                    .title_case_headers(true)
                    .serve_connection(stream, service);
                self.drive(pin!(connection), http1::Connection::graceful_shutdown)
                    .await
            }
        });
        tokio::select! {
            biased;
            () = self.wait_until_untrusted(&mut snapshots, &peer) => {}
            hyper_has_closed = &mut http => {
                if hyper_has_closed {
                    return Ending::Drop;
                }
            }
            () = self.wait_until_stalled(stall_timeout) => {}
        }
        // After close_notify, a response that was cut off would look complete.
        if self.activity.is_idle() {
            Ending::SendCloseNotify
        } else {
            Ending::Drop
        }
    }

    /// Routes one request. It counts as open from this call until its response has been sent.
    fn respond(
        &self,
        peer: Peer,
        request: http::Request<Incoming>,
    ) -> impl Future<Output = Result<http::Response<LoggedBody>, HangUp>> + use<> {
        let context = Arc::clone(&self.shared.context);
        let activity = Arc::clone(self.activity);
        let request_guard = activity.start_request();
        let is_http1 = !self.is_http2;
        async move {
            let mut response = routes::respond(context, peer, request).await?;
            // The router adds `Connection: close` if it has left the request's body unread.
            if response.headers().contains_key(http::header::CONNECTION) {
                activity.has_unread_body.set();
            }
            if let Body::Streamed(chunks) = &mut response.body_mut().body {
                let body_guard = activity.start_body();
                // The closure owns the guard, so the guard lives as long as the body does.
                let keep_guard = move |_: &_| {
                    let _guard = &body_guard;
                };
                let unguarded = std::mem::replace(chunks, stream::empty().boxed());
                *chunks = unguarded.inspect(keep_guard).boxed();
            }
            if is_http1 {
                *response.extensions_mut() = IRREGULAR_SPELLINGS
                    .get_or_init(|| Box::pin(irregular_spellings()))
                    .await
                    .clone();
            }
            drop(request_guard);
            Ok(response)
        }
    }

    /// Says who the client is by the newest settings. Returns `None` if those do not let it in.
    fn identify(&self, snapshots: &mut watch::Receiver<Snapshot>) -> Option<Peer> {
        let settings = Arc::clone(&snapshots.borrow_and_update().settings);
        let policy = &settings.policy;
        let needs_certificate = self.kind == ListenerKind::Dav && policy.passwords.is_none();
        let identity = match &self.client_chain {
            Some(chain) => Some(policy.verifier.identify(chain).ok()?),
            None if needs_certificate => return None,
            None => None,
        };
        Some(Peer {
            listener: self.kind,
            address: *self.address,
            settings,
            identity,
            audit: AuditEntry::default(),
        })
    }

    /// Keeps `peer` in step with the settings. Returns when they no longer let the client in, even
    /// in the middle of a request.
    async fn wait_until_untrusted(
        &self,
        snapshots: &mut watch::Receiver<Snapshot>,
        peer: &ArcSwap<Peer>,
    ) {
        while snapshots.changed().await.is_ok() {
            match self.identify(snapshots) {
                Some(updated) => peer.store(Arc::new(updated)),
                None => return,
            }
        }
    }

    /// Returns when nothing was worked on or sent for `stall_timeout`. The client is then idle, is
    /// slow to send its headers, or has stopped reading.
    async fn wait_until_stalled(&self, stall_timeout: Duration) {
        let mut checks_without_progress = 0;
        while checks_without_progress < CHECKS_PER_STALL_TIMEOUT {
            sleep_coarsely(stall_timeout / CHECKS_PER_STALL_TIMEOUT).await;
            self.activity.needs_probe.set();
            if self.activity.take_progress() {
                checks_without_progress = 0;
            } else {
                checks_without_progress += 1;
            }
        }
    }

    /// Runs hyper's connection, and shuts it down when the server stops. Returns whether hyper has
    /// closed it.
    async fn drive<C: Future>(
        &self,
        mut connection: Pin<&mut C>,
        graceful_shutdown: fn(Pin<&mut C>),
    ) -> bool {
        let finished = self.stop.run_until_cancelled(connection.as_mut());
        if finished.await.is_some() {
            return true;
        }
        graceful_shutdown(connection.as_mut());
        // hyper alone would keep waiting for a client that sends nothing.
        while timeout(CLOSE_TIMEOUT, connection.as_mut()).await.is_err() {
            if !self.activity.take_progress() && self.activity.is_idle() {
                return false;
            }
        }
        true
    }
}

/// Sleeps for `pause`, and at most a sixteenth more, so that many connections wake together.
/// Waking a thread costs far more than checking one idle connection.
async fn sleep_coarsely(pause: Duration) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let step = (pause / 16).as_nanos().max(1);
    let end = (START.elapsed() + pause).as_nanos().next_multiple_of(step);
    sleep_until(*START + Duration::from_nanos_u128(end)).await;
}

/// What makes hyper spell these headers so. It has no other way to take spellings than from a
/// request that it has read, as a proxy would.
async fn irregular_spellings() -> Extensions {
    const REQUEST: &str = "GET / HTTP/1.0\r\nWWW-Authenticate:\r\nETag:\r\nDAV:\r\n\
                           MS-Author-Via:\r\nX-OC-Mtime:\r\n\r\n";
    let spellings = Mutex::new(Extensions::new());
    let service = service_fn(|request: http::Request<Incoming>| {
        *spellings.lock() = request.into_parts().0.extensions;
        std::future::ready(Err::<http::Response<Body>, HangUp>(HangUp))
    });
    let stream = TokioIo::new(tokio::io::join(REQUEST.as_bytes(), tokio::io::sink()));
    let mut builder = http1::Builder::new();
    let _ = builder
        .preserve_header_case(true)
        .half_close(true)
        .serve_connection(stream, service)
        .await;
    spellings.into_inner()
}
