//! Terraform's plugin protocol 6: handshake, gRPC and msgpack. Protobuf types never leave this module.

mod codec;
mod describe;
mod service;
mod tls;

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;

use self::service::{Controller, Service};
use crate::framework::Host;

#[allow(unreachable_pub, reason = "generated")]
mod wire {
    tonic::include_proto!("tfplugin6");
    pub mod controller {
        tonic::include_proto!("plugin");
    }
}

const COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
/// A plan's request holds the content twice. There is room to spare, so that the limit on content can name itself.
const LARGEST_MESSAGE: usize = 1 << 30;
/// Leaves room for our folder and socket in the 104 bytes that a socket's path may have.
const LONGEST_TMPDIR: usize = 70;

/// Whether Terraform started this process, and not a person.
pub(crate) fn is_launched() -> bool {
    std::env::var_os("TF_PLUGIN_MAGIC_COOKIE").is_some_and(|cookie| cookie == COOKIE)
}

/// Serves until the CLI says to stop, or is gone.
pub(crate) async fn serve(host: Arc<Host>) -> Result<()> {
    let versions = std::env::var("PLUGIN_PROTOCOL_VERSIONS").unwrap_or_default();
    ensure!(
        versions.split(',').any(|version| version == "6"),
        "this provider needs Terraform or OpenTofu 1.11 or later"
    );
    // Ctrl-C reaches the whole process group. The CLI follows it with StopProvider, and then needs our answers.
    let _ignored = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;

    let parent = Some(std::env::temp_dir())
        .filter(|it| it.as_os_str().len() <= LONGEST_TMPDIR)
        .unwrap_or("/tmp".into());
    let folder = tempfile::TempDir::with_prefix_in("remotefs-", &parent)
        .context("cannot make a folder for the socket")?;
    let socket = folder.path().join("socket");
    let listener = UnixListener::bind(&socket).context("cannot listen on a socket")?;
    let tls = tls::Tls::from_env()?;
    let certificate = tls
        .as_ref()
        .map(|tls| STANDARD_NO_PAD.encode(&tls.certificate))
        .unwrap_or_default();
    writeln!(
        io::stdout(),
        "1|6|unix|{}|grpc|{certificate}",
        socket.display()
    )?;

    let (done, connections) = (CancellationToken::new(), TaskTracker::new());
    let provider = wire::provider_server::ProviderServer::new(Service(host))
        .max_decoding_message_size(LARGEST_MESSAGE)
        .max_encoding_message_size(LARGEST_MESSAGE);
    let controller = wire::controller::grpc_controller_server::GrpcControllerServer::new(
        Controller(done.clone()),
    );
    let routes = Routes::new(provider).add_service(controller).prepare();
    let mut orphaned = std::pin::pin!(orphaned());
    loop {
        let (stream, _) = tokio::select! {
            accepted = listener.accept() => accepted?,
            () = done.cancelled() => break,
            _ = terminate.recv() => break,
            _ = hangup.recv() => break,
            () = &mut orphaned => break,
        };
        let (routes, done, acceptor) = (
            routes.clone(),
            done.clone(),
            tls.as_ref().map(|tls| tls.acceptor.clone()),
        );
        connections.spawn(async move {
            match acceptor {
                None => converse(stream, routes, done).await,
                Some(acceptor) => match acceptor.accept(stream).await {
                    Ok(stream) => converse(stream, routes, done).await,
                    Err(error) => eprintln!("[ERROR] the CLI's TLS handshake failed: {error}"),
                },
            }
        });
    }
    done.cancel();
    connections.close();
    let _ = tokio::time::timeout(Duration::from_millis(500), connections.wait()).await;
    Ok(())
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    routes: Routes,
    done: CancellationToken,
) {
    let connection = hyper::server::conn::http2::Builder::new(TokioExecutor::new())
        .max_concurrent_streams(None)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    let mut connection = std::pin::pin!(connection);
    if done
        .run_until_cancelled(connection.as_mut())
        .await
        .is_none()
    {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

/// Ends when the CLI has died without a word, so that we do not hold its secrets for ever.
async fn orphaned() {
    let parent = std::os::unix::process::parent_id();
    while std::os::unix::process::parent_id() == parent {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
