//! The TLS handshake, and which certificate a client is shown.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use http::StatusCode;
use rustls::ServerConfig;
use rustls::pki_types::ServerName;
use rustls::server::{Acceptor, ClientHello, ParsedCertificate};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use super::shared::Shared;
use super::socket::Socket;
use crate::access::{RejectedCertificate, Verifier};
use crate::audit::Subject;
use crate::routes::ListenerKind;

/// A new one is made whenever trust changes. It has a new session cache, so no session outlives a
/// revocation.
pub(crate) struct Tls {
    /// For the operator's certificate and the ACME one, if there are any.
    external: Vec<CertificateConfig>,
    /// For the certificate from the server's own CA.
    own: CertificateConfig,
    /// During a rotation, for a client that says that it trusts the new CA.
    own_of_new_ca: Option<CertificateConfig>,
    verifier: Arc<Verifier>,
    /// Set if the boot URL has an address in place of a name. Behind NAT, it is not the local one.
    boot_address: Option<IpAddr>,
}

/// A certificate from another CA than the server's own.
pub(crate) struct ExternalCertificate {
    pub(crate) certificate: Arc<CertifiedKey>,
    /// Whether the WebDAV listener keeps showing the server's own certificate.
    pub(crate) boot_only: bool,
}

/// The configurations that show one certificate.
struct CertificateConfig {
    certificate: Arc<CertifiedKey>,
    boot_only: bool,
    /// This one asks the client for a certificate.
    mutual: Arc<ServerConfig>,
    anonymous: Arc<ServerConfig>,
}

impl Tls {
    pub(crate) fn new(
        external: Vec<ExternalCertificate>,
        own: Arc<CertifiedKey>,
        own_of_new_ca: Option<Arc<CertifiedKey>>,
        verifier: &Arc<Verifier>,
        boot_host: Option<&str>,
    ) -> Self {
        let external = external
            .into_iter()
            .map(|external| {
                CertificateConfig::new(external.certificate, external.boot_only, verifier)
            })
            .collect();
        let own = CertificateConfig::new(own, false, verifier);
        Self {
            external,
            own,
            own_of_new_ca: own_of_new_ca.map(|own| CertificateConfig::new(own, false, verifier)),
            verifier: Arc::clone(verifier),
            boot_address: boot_host.and_then(|host| host.parse().ok()),
        }
    }

    /// Chooses by the name that the client asks for. A client that connects by address sends no
    /// name, and then `local_ip` is used.
    pub(super) fn choose(
        &self,
        kind: ListenerKind,
        hello: &ClientHello,
        local_ip: impl FnOnce() -> Option<IpAddr>,
    ) -> Arc<ServerConfig> {
        let chosen = self
            .find_external(kind, hello, local_ip)
            .or_else(|| self.find_own_of_new_ca(hello))
            .unwrap_or(&self.own);
        match kind {
            ListenerKind::Dav => Arc::clone(&chosen.mutual),
            _ => Arc::clone(&chosen.anonymous),
        }
    }

    /// Whether the boot listener shows an external certificate to a machine that asks for `host`.
    pub(crate) fn has_external_certificate(&self, host: &str) -> bool {
        self.external
            .iter()
            .any(|config| covers_host(&config.certificate, host))
    }

    /// A client can name the CAs that it trusts, and the agent does.
    fn trusts_own_ca(&self, hello: &ClientHello) -> bool {
        let Some(trusted) = hello.certificate_authorities() else {
            return false;
        };
        let mut subjects = trusted.iter().map(hex::encode);
        subjects.any(|subject| self.verifier.own.has(&subject))
    }

    fn find_own_of_new_ca(&self, hello: &ClientHello) -> Option<&CertificateConfig> {
        let config = self.own_of_new_ca.as_ref()?;
        let mut trusted = hello.certificate_authorities()?.iter().map(hex::encode);
        let trusts_new_ca = trusted.any(|subject| subject == self.verifier.newest_ca());
        trusts_new_ca.then_some(config)
    }

    fn find_external(
        &self,
        kind: ListenerKind,
        hello: &ClientHello,
        local_ip: impl FnOnce() -> Option<IpAddr>,
    ) -> Option<&CertificateConfig> {
        // This saves the system call for the local address.
        if self.external.is_empty() {
            return None;
        }
        if self.trusts_own_ca(hello) {
            return None;
        }
        let name = match hello.server_name() {
            Some(name) => ServerName::try_from(name).ok()?,
            None if kind == ListenerKind::Boot => self.boot_address.or_else(local_ip)?.into(),
            None => ServerName::from(local_ip()?),
        };
        self.external
            .iter()
            .filter(|config| kind != ListenerKind::Dav || !config.boot_only)
            .find(|config| covers(&config.certificate, &name))
    }
}

impl CertificateConfig {
    fn new(certificate: Arc<CertifiedKey>, boot_only: bool, verifier: &Arc<Verifier>) -> Self {
        let builder = davkeep_certs::tls::server();
        let resolver = Arc::new(SingleCertAndKey::from(Arc::clone(&certificate)));

        let mut mutual = builder
            .clone()
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(resolver.clone());
        mutual.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];

        let mut anonymous = builder.with_no_client_auth().with_cert_resolver(resolver);
        // Anonymous clients get no HTTP/2, because its pings could keep an idle connection open.
        anonymous.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];

        Self {
            certificate,
            boot_only,
            mutual: Arc::new(mutual),
            anonymous: Arc::new(anonymous),
        }
    }
}

pub(crate) fn covers_host(certificate: &CertifiedKey, host: &str) -> bool {
    ServerName::try_from(host).is_ok_and(|name| covers(certificate, &name))
}

fn covers(certificate: &CertifiedKey, name: &ServerName) -> bool {
    ParsedCertificate::try_from(&certificate.cert[0])
        .is_ok_and(|parsed| rustls::client::verify_server_name(&parsed, name).is_ok())
}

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
        let audit = shared
            .context
            .audit_entry(&shared.current.borrow().settings, client);
        let who = || format!("cert:{}", name.map_or("", String::as_str).escape_debug());
        audit.set_claimed_caller(who, Some(&rejected.serial));
        audit.describe(Subject::new("handshake"));
        audit.finish(StatusCode::FORBIDDEN.as_u16(), true);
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
