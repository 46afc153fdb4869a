//! Forwards each request, or applies its fault. Returning an error closes the client's connection.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use davkeep_certs::{Pki, pem, tls};
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyDataStream, BodyExt, Empty, Full, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::RootCertStore;
use rustls::server::WebPkiClientVerifier;
use rustls::sign::SingleCertAndKey;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::fault::Effect;
use super::traffic::Traffic;
use crate::instance::Instance;
use crate::request::Request as RecordedRequest;

type BoxError = Box<dyn std::error::Error + Send + Sync>;
type Body = UnsyncBoxBody<Bytes, BoxError>;

pub(super) struct Proxy {
    server: Arc<Instance>,
    acceptor: TlsAcceptor,
    connector: TlsConnector,
    traffic: Arc<Traffic>,
}

impl Proxy {
    pub(super) fn new(
        server: Arc<Instance>,
        state: &Path,
        traffic: Arc<Traffic>,
    ) -> Result<Self, BoxError> {
        let pki = Pki::new(state);
        let (server_chain, server_key) = pki.server_paths();
        let (admin_chain, admin_key) = pki.admin_paths();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(pem::read_certificates(&pki.ca_path())?);
        let verifier =
            WebPkiClientVerifier::builder_with_provider(Arc::new(roots), tls::crypto()).build()?;
        let certificate =
            SingleCertAndKey::from(pem::read_certified_key(&server_chain, &server_key)?);
        let server_config = tls::server()
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(certificate));
        let client_config =
            tls::client_from_files(&pki.ca_path(), Some((&admin_chain, &admin_key)))?;
        Ok(Self {
            server,
            acceptor: Arc::new(server_config).into(),
            connector: Arc::new(client_config).into(),
            traffic,
        })
    }

    pub(super) async fn accept(
        self: Arc<Self>,
        listener: std::net::TcpListener,
    ) -> Result<(), BoxError> {
        let listener = TcpListener::from_std(listener)?;
        loop {
            let (stream, _) = listener.accept().await?;
            tokio::spawn(Arc::clone(&self).serve(stream));
        }
    }

    async fn serve(self: Arc<Self>, stream: TcpStream) -> Result<(), BoxError> {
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
    ) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let (index, fault) = self.traffic.record_request(RecordedRequest::new(&head));
        let request = Request::from_parts(head, body);
        let Some(fault) = fault else {
            return Ok(self.forward(index, request.map(whole)).await?.map(whole));
        };
        if !matches!(fault.effect, Effect::DelayReply(_) | Effect::LoseReply) {
            self.traffic.signal_fault();
        }
        match fault.effect {
            Effect::Status(status) => {
                request.into_body().collect().await?;
                let mut builder = Response::builder();
                for (name, value) in &fault.headers {
                    builder = builder.header(name, value);
                }
                let response = builder
                    .status(status)
                    .body(Empty::new().map_err(BoxError::from).boxed_unsync())?;
                self.traffic.record_status(index, response.status());
                Ok(response)
            }
            Effect::Delay(delay) => {
                // The body is read first. Only then does a client that hangs up end the wait.
                let (head, body) = request.into_parts();
                let body = Full::new(body.collect().await?.to_bytes());
                let request =
                    Request::from_parts(head, body.map_err(BoxError::from).boxed_unsync());
                tokio::time::sleep(delay).await;
                let response = self.forward(index, request).await?;
                Ok(response.map(whole))
            }
            Effect::DelayReply(delay) => {
                let response = self.forward(index, request.map(whole)).await?;
                self.traffic.signal_fault();
                tokio::time::sleep(delay).await;
                Ok(response.map(whole))
            }
            Effect::LoseReply => {
                self.forward(index, request.map(whole)).await?;
                self.traffic.signal_fault();
                Err("the reply is lost".into())
            }
            Effect::Cut if request.body().is_end_stream() => {
                let response = self.forward(index, request.map(whole)).await?;
                if response.body().is_end_stream() {
                    Err("cut".into())
                } else {
                    Ok(response.map(first_half))
                }
            }
            Effect::Cut => {
                self.forward(index, request.map(first_half)).await?;
                Err("cut".into())
            }
            Effect::Restart => {
                tokio::task::spawn_blocking(move || self.server.restart()).await??;
                Err("the server restarted".into())
            }
        }
    }

    async fn forward(
        &self,
        index: usize,
        request: Request<Body>,
    ) -> Result<Response<Incoming>, BoxError> {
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
        self.traffic.record_status(index, response.status());
        Ok(response)
    }
}

fn whole(body: Incoming) -> Body {
    body.map_err(BoxError::from).boxed_unsync()
}

/// The first half of `body`, followed by an error.
fn first_half(body: Incoming) -> Body {
    let half = body.size_hint().lower() as usize / 2;
    let chunks = stream::unfold(
        (body.into_data_stream(), half),
        async |(mut chunks, left): (BodyDataStream<Incoming>, usize)| {
            if left == 0 {
                return None;
            }
            let mut chunk = chunks.next().await?.ok()?;
            chunk.truncate(left);
            let left = left - chunk.len();
            Some((Ok(Frame::data(chunk)), (chunks, left)))
        },
    );
    // The pause gives the first half time to be sent before the connection closes.
    let cut = stream::once(async {
        tokio::time::sleep(Duration::from_millis(20)).await;
        Err("cut".into())
    });
    StreamBody::new(chunks.chain(cut)).boxed_unsync()
}
