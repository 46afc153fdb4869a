//! Passes each request on, or does to it what its fault says. An error hangs up on the client.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use davkeep_certs::{Pki, pem, tls};
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Empty, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::RootCertStore;
use rustls::server::WebPkiClientVerifier;
use rustls::sign::SingleCertAndKey;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::Log;
use super::fault::Effect;
use crate::server::Instance;

type Failure = Box<dyn std::error::Error + Send + Sync>;
type Body = UnsyncBoxBody<Bytes, Failure>;

pub(super) struct Proxy {
    server: Arc<Instance>,
    acceptor: TlsAcceptor,
    connector: TlsConnector,
    log: Log,
}

impl Proxy {
    pub(super) fn new(server: Arc<Instance>, state: &Path, log: Log) -> Result<Self, Failure> {
        let pki = Pki::new(state);
        let ((server_chain, server_key), (admin_chain, admin_key)) =
            (pki.server_paths(), pki.admin_paths());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(pem::read_certificates(&pki.ca_path())?);
        let clients =
            WebPkiClientVerifier::builder_with_provider(Arc::new(roots), tls::crypto()).build()?;
        let shown = SingleCertAndKey::from(pem::read_certified_key(&server_chain, &server_key)?);
        let front = tls::server()
            .with_client_cert_verifier(clients)
            .with_cert_resolver(Arc::new(shown));
        let back = tls::client_from_files(&pki.ca_path(), Some((&admin_chain, &admin_key)))?;
        Ok(Self {
            server,
            acceptor: Arc::new(front).into(),
            connector: Arc::new(back).into(),
            log,
        })
    }

    pub(super) async fn accept(
        self: Arc<Self>,
        listener: std::net::TcpListener,
    ) -> Result<(), Failure> {
        let listener = TcpListener::from_std(listener)?;
        loop {
            tokio::spawn(Arc::clone(&self).serve(listener.accept().await?.0));
        }
    }

    async fn serve(self: Arc<Self>, stream: TcpStream) -> Result<(), Failure> {
        stream.set_nodelay(true)?;
        let stream = TokioIo::new(self.acceptor.accept(stream).await?);
        let service = service_fn(|request| Arc::clone(&self).handle(request));
        Ok(hyper::server::conn::http1::Builder::new()
            .serve_connection(stream, service)
            .await?)
    }

    async fn handle(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Failure> {
        let (head, body) = request.into_parts();
        let (number, fault) = self.log.arrive(&head);
        let request = Request::from_parts(head, body);
        let Some(fault) = fault else {
            return Ok(self.forward(number, request.map(whole)).await?.map(whole));
        };
        if !matches!(fault.effect, Effect::DelayReply(_) | Effect::LoseReply) {
            self.log.strike();
        }
        match fault.effect {
            Effect::Status(status) => {
                request.into_body().collect().await?;
                let builder = fault
                    .headers
                    .iter()
                    .fold(Response::builder(), |it, (name, value)| {
                        it.header(name, value)
                    });
                let response = builder
                    .status(status)
                    .body(Empty::new().map_err(Failure::from).boxed_unsync())?;
                self.log.answer(number, response.status());
                Ok(response)
            }
            Effect::Delay(delay) => {
                // Read first: only then does a client that hangs up end the wait.
                let (head, body) = request.into_parts();
                let body = http_body_util::Full::new(body.collect().await?.to_bytes())
                    .map_err(Failure::from);
                tokio::time::sleep(delay).await;
                Ok(self
                    .forward(number, Request::from_parts(head, body.boxed_unsync()))
                    .await?
                    .map(whole))
            }
            Effect::DelayReply(delay) => {
                let response = self.forward(number, request.map(whole)).await?;
                self.log.strike();
                tokio::time::sleep(delay).await;
                Ok(response.map(whole))
            }
            Effect::LoseReply => {
                self.forward(number, request.map(whole)).await?;
                self.log.strike();
                Err("the reply is lost".into())
            }
            Effect::Cut if request.body().is_end_stream() => {
                let response = self.forward(number, request.map(whole)).await?;
                if response.body().is_end_stream() {
                    Err("cut".into())
                } else {
                    Ok(response.map(first_half))
                }
            }
            Effect::Cut => self
                .forward(number, request.map(first_half))
                .await
                .and(Err("cut".into())),
            Effect::Restart => {
                tokio::task::spawn_blocking(move || self.server.restart()).await??;
                Err("the server restarted".into())
            }
        }
    }

    async fn forward(
        &self,
        number: usize,
        request: Request<Body>,
    ) -> Result<Response<Incoming>, Failure> {
        let stream = TcpStream::connect(self.server.address).await?;
        stream.set_nodelay(true)?;
        let stream = self
            .connector
            .connect("localhost".try_into()?, stream)
            .await?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let response = sender.send_request(request).await?;
        self.log.answer(number, response.status());
        Ok(response)
    }
}

fn whole(body: Incoming) -> Body {
    body.map_err(Failure::from).boxed_unsync()
}

fn first_half(body: Incoming) -> Body {
    let half = body.size_hint().lower() as usize / 2;
    let pieces = stream::unfold(
        (body.into_data_stream(), half),
        async |(mut pieces, left): (http_body_util::BodyDataStream<Incoming>, usize)| {
            let mut piece = if left == 0 {
                return None;
            } else {
                pieces.next().await?.ok()?
            };
            piece.truncate(left);
            let left = left - piece.len();
            Some((Ok(Frame::data(piece)), (pieces, left)))
        },
    );
    // The pause lets the first half leave before the connection goes.
    let cut = stream::once(async {
        tokio::time::sleep(Duration::from_millis(20)).await;
        Err("cut".into())
    });
    StreamBody::new(pieces.chain(cut)).boxed_unsync()
}
