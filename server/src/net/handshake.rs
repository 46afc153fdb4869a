//! The TLS handshake.

use std::io;
use std::net::IpAddr;

use http::StatusCode;
use rustls::server::Acceptor;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use super::shared::Shared;
use super::socket::Socket;
use crate::access::RejectedCertificate;
use crate::audit::Subject;
use crate::routes::ListenerKind;

/// Returns `None` if the handshake fails or takes too long. A refusal is counted and logged.
pub(super) async fn accept<'a>(
    socket: Socket<'a>,
    kind: ListenerKind,
    client: IpAddr,
    shared: &Shared,
) -> Option<Box<TlsStream<Socket<'a>>>> {
    let handshake_timeout = shared.limit(|limits| limits.handshake_timeout);
    let handshake = RejectedCertificate::during(negotiate(socket, kind, shared));
    let (outcome, rejected) = timeout(handshake_timeout, handshake).await.ok()?;
    match outcome {
        Ok(stream) => Some(Box::new(stream)),
        // This is how rustls reports a refusal. Any other error is the network's.
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            shared.context.status.count_refused_handshake();
            report_refusal(client, &error, rejected.as_ref(), shared);
            None
        }
        Err(_) => None,
    }
}

/// Reads the client's hello, chooses a certificate by it, and finishes the handshake.
async fn negotiate<'a>(
    socket: Socket<'a>,
    kind: ListenerKind,
    shared: &Shared,
) -> io::Result<TlsStream<Socket<'a>>> {
    let start = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
    start.io.activity.has_sent_hello.set();
    let hello = start.client_hello();
    let config = match shared.context.proofs.tls(&hello) {
        Some(acme_challenge) => acme_challenge,
        None => {
            let current = shared.current.borrow();
            current.tls.choose(kind, &hello, || start.io.local_ip())
        }
    };
    start.into_stream(config).await
}

fn report_refusal(
    client: IpAddr,
    error: &io::Error,
    rejected: Option<&RejectedCertificate>,
    shared: &Shared,
) {
    let reason = match rejected.and_then(|certificate| certificate.reason) {
        Some(reason) => reason.to_owned(),
        None if has_no_common_cipher(error) => format!(
            "{error}; the client may know only RSA certificates, as iPXE does. Serve it over \
             [boot] http_listen, or give [tls] an RSA certificate"
        ),
        None => error.to_string(),
    };
    let name = rejected.and_then(|certificate| certificate.name.as_ref());
    let serial = rejected.map(|certificate| tracing::field::display(&certificate.serial));
    tracing::info!(target: "access", { %client, reason, name, serial }, "handshake refused");
    // A scanner that shows no certificate is not worth a line.
    if let Some(rejected) = rejected {
        let trail = shared
            .context
            .trail(&shared.current.borrow().settings, client);
        let who = || format!("cert:{}", name.map_or("", String::as_str).escape_debug());
        trail.set_claimed_caller(who, Some(&rejected.serial));
        trail.describe(Subject::new("handshake"));
        trail.finish(StatusCode::FORBIDDEN.as_u16(), true);
    }
    if let Some(interceptor) = &shared.context.interceptor {
        let reason = in_plain_words(error).map_or(reason, str::to_owned);
        interceptor.refuse_handshake(name.map(|name| format!("cert:{name}")), reason);
    }
}

fn has_no_common_cipher(error: &io::Error) -> bool {
    use rustls::PeerIncompatible::{
        NoCipherSuitesInCommon, NoKxGroupsInCommon, NoSignatureSchemesInCommon,
    };
    matches!(
        error.get_ref().and_then(|cause| cause.downcast_ref()),
        Some(rustls::Error::PeerIncompatible(
            NoCipherSuitesInCommon | NoKxGroupsInCommon | NoSignatureSchemesInCommon
        ))
    )
}

/// For the flaws that test mode can give a certificate, and that rustls names only by a code.
fn in_plain_words(error: &io::Error) -> Option<&'static str> {
    use rustls::CertificateError::{Revoked, UnknownIssuer};
    match error.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidCertificate(Revoked) => Some("the certificate is revoked"),
        rustls::Error::InvalidCertificate(UnknownIssuer) => {
            Some("the certificate's CA is untrusted")
        }
        _ => None,
    }
}
