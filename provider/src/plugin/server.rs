//! The handshake, and the socket on which the CLI calls us.

use std::convert::Infallible;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::codegen::{BoxFuture, Service as _};

use super::service::{Controller, Service};
use super::tls::Tls;
#[cfg(unix)]
use super::unix::{Listener, watch_for_end};
#[cfg(windows)]
use super::windows::{Listener, watch_for_end};
use super::wire::controller::grpc_controller_server::{self, GrpcControllerServer};
use super::wire::provider_server::ProviderServer;
use crate::framework::Dispatcher;

const MAGIC_COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
/// A plan's request holds the content twice. This is well above twice the limit on content, so
/// that the user gets the error about that limit.
const MAX_MESSAGE_SIZE: usize = 1 << 30;

/// The two gRPC services. tonic's own router would add a web framework to the build.
#[derive(Clone)]
struct Routes {
    provider: ProviderServer<Service>,
    controller: GrpcControllerServer<Controller>,
}

impl hyper::service::Service<http::Request<Incoming>> for Routes {
    type Response = http::Response<tonic::body::Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn call(&self, request: http::Request<Incoming>) -> Self::Future {
        let service_name = request.uri().path().split('/').nth(1);
        if service_name == Some(grpc_controller_server::SERVICE_NAME) {
            self.controller.clone().call(request)
        } else {
            // It answers "unimplemented" to a call that it does not know.
            self.provider.clone().call(request)
        }
    }
}

/// Whether Terraform started this process, and not a person.
pub(crate) fn is_launched() -> bool {
    std::env::var_os("TF_PLUGIN_MAGIC_COOKIE").is_some_and(|cookie| cookie == MAGIC_COOKIE)
}

/// Serves until the CLI says to stop, or is gone.
pub(crate) async fn serve(dispatcher: Arc<Dispatcher>) -> Result<()> {
    let versions = std::env::var("PLUGIN_PROTOCOL_VERSIONS").unwrap_or_default();
    ensure!(
        versions.split(',').any(|version| version == "6"),
        "this provider needs Terraform or OpenTofu 1.11 or later"
    );
    let mut must_end = std::pin::pin!(watch_for_end()?);
    let tls = Tls::from_env()?;
    let listener = Listener::bind(tls.is_some()).await?;
    print_handshake(&listener.address, tls.as_ref())?;

    let shutdown = CancellationToken::new();
    let connections = TaskTracker::new();
    let routes = routes(dispatcher, shutdown.clone());
    loop {
        let (stream, _) = tokio::select! {
            accepted = listener.socket.accept() => accepted?,
            () = shutdown.cancelled() => break,
            () = &mut must_end => break,
        };
        let routes = routes.clone();
        let shutdown = shutdown.clone();
        let acceptor = tls.as_ref().map(|tls| tls.acceptor.clone());
        connections.spawn(async move {
            match acceptor {
                None => serve_connection(stream, routes, shutdown).await,
                Some(acceptor) => match acceptor.accept(stream).await {
                    Ok(stream) => serve_connection(stream, routes, shutdown).await,
                    Err(error) => eprintln!("[ERROR] the CLI's TLS handshake failed: {error}"),
                },
            }
        });
    }
    shutdown.cancel();
    connections.close();
    let _ = tokio::time::timeout(Duration::from_millis(500), connections.wait()).await;
    Ok(())
}

/// Tells the CLI where to connect, and which certificate to trust.
fn print_handshake(address: &str, tls: Option<&Tls>) -> io::Result<()> {
    let certificate = match tls {
        Some(tls) => STANDARD_NO_PAD.encode(&tls.certificate),
        None => String::new(),
    };
    writeln!(io::stdout(), "1|6|{address}|grpc|{certificate}")
}

fn routes(dispatcher: Arc<Dispatcher>, shutdown: CancellationToken) -> Routes {
    let provider = ProviderServer::new(Service { dispatcher })
        .max_decoding_message_size(MAX_MESSAGE_SIZE)
        .max_encoding_message_size(MAX_MESSAGE_SIZE);
    let controller = GrpcControllerServer::new(Controller { shutdown });
    Routes {
        provider,
        controller,
    }
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    routes: Routes,
    shutdown: CancellationToken,
) {
    let connection = hyper::server::conn::http2::Builder::new(TokioExecutor::new())
        .max_concurrent_streams(None)
        .serve_connection(TokioIo::new(stream), routes);
    let mut connection = std::pin::pin!(connection);
    let finished = shutdown.run_until_cancelled(connection.as_mut()).await;
    if finished.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
