//! Accepts connections, and speaks TLS and HTTP on them.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::reply::Response;
use crate::site::Site;

const LINGER: Duration = Duration::from_secs(2);

pub(crate) async fn accept(listener: TcpListener, site: Arc<Site>, tasks: TaskTracker, stop: CancellationToken) {
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) => drop(tasks.spawn(serve(stream, Arc::clone(&site), stop.clone()))),
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

async fn serve(stream: TcpStream, site: Arc<Site>, stop: CancellationToken) {
    let _ = stream.set_nodelay(true);
    let handshake = TlsAcceptor::from(site.tls.load_full()).accept(stream).into_fallible();
    let stream = match stop.run_until_cancelled(timeout(site.limits.handshake_timeout, handshake)).await {
        Some(Ok(Ok(stream))) => stream,
        Some(Ok(Err((_, mut stream)))) => {
            // Closing with unread input resets the connection, and the client would never see our alert.
            let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
            return;
        }
        _ => return,
    };
    let service = service_fn(move |request| {
        let site = Arc::clone(&site);
        async move {
            let mut response = crate::dav::handle(site, request).await.unwrap_or_else(Response::from);
            response.headers_mut().insert(http::header::SERVER, http::HeaderValue::from_static("davkeep"));
            Ok::<_, Infallible>(response)
        }
    });
    let builder = auto::Builder::new(TokioExecutor::new());
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
