//! Which certificate a client is shown, and the TLS configurations that show it.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::ServerName;
use rustls::server::{ClientHello, ParsedCertificate};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::access::Verifier;
use crate::routes::ListenerKind;

/// Each is made anew with its session cache whenever trust changes, so no session outlives a revocation.
pub(crate) struct Tls {
    /// The operator's and the ACME certificate, where there are any.
    public: Vec<CertificateConfig>,
    /// That of our own CA.
    own: CertificateConfig,
}

/// A certificate from another CA than ours.
pub(crate) struct Public {
    pub(crate) certificate: Arc<CertifiedKey>,
    pub(crate) boot_only: bool,
}

struct CertificateConfig {
    certificate: Arc<CertifiedKey>,
    boot_only: bool,
    mutual: Arc<ServerConfig>,
    anonymous: Arc<ServerConfig>,
}

impl Tls {
    pub(crate) fn new(
        public: Vec<Public>,
        own: Arc<CertifiedKey>,
        verifier: &Arc<Verifier>,
    ) -> Self {
        let face = |certificate: Arc<CertifiedKey>, boot_only: bool| {
            let builder = davkeep_certs::tls::server();
            let resolver = Arc::new(SingleCertAndKey::from(Arc::clone(&certificate)));
            let mut mutual = builder
                .clone()
                .with_client_cert_verifier(Arc::clone(verifier) as _)
                .with_cert_resolver(resolver.clone());
            let mut anonymous = builder.with_no_client_auth().with_cert_resolver(resolver);
            mutual.alpn_protocols =
                vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
            // Strangers get no HTTP/2, whose pings would keep an idle connection open.
            anonymous.alpn_protocols = mutual.alpn_protocols[1..].to_vec();
            CertificateConfig {
                certificate,
                boot_only,
                mutual: Arc::new(mutual),
                anonymous: Arc::new(anonymous),
            }
        };
        Self {
            public: public
                .into_iter()
                .map(|it| face(it.certificate, it.boot_only))
                .collect(),
            own: face(own, false),
        }
    }

    /// A client that connects by address sends no name, so `local` stands in for it.
    pub(crate) fn choose(
        &self,
        kind: ListenerKind,
        hello: &ClientHello,
        local: impl FnOnce() -> Option<IpAddr>,
    ) -> Arc<ServerConfig> {
        let name = || {
            hello.server_name().map_or_else(
                || local().map(ServerName::from),
                |name| name.try_into().ok(),
            )
        };
        let name = (!self.public.is_empty()).then(name).flatten();
        let mut shown = self
            .public
            .iter()
            .filter(|face| kind != ListenerKind::Dav || !face.boot_only);
        let face = name
            .and_then(|name| shown.find(|face| covers(&face.certificate, &name)))
            .unwrap_or(&self.own);
        Arc::clone(if kind == ListenerKind::Dav {
            &face.mutual
        } else {
            &face.anonymous
        })
    }

    /// Whether a machine that asks the boot listener for `host` is shown another certificate than that of our own CA.
    pub(crate) fn is_public(&self, host: &str) -> bool {
        self.public
            .iter()
            .any(|face| covers_host(&face.certificate, host))
    }
}

pub(crate) fn covers_host(certificate: &CertifiedKey, host: &str) -> bool {
    host.try_into().is_ok_and(|name| covers(certificate, &name))
}

fn covers(certificate: &CertifiedKey, name: &ServerName) -> bool {
    ParsedCertificate::try_from(&certificate.cert[0])
        .is_ok_and(|it| rustls::client::verify_server_name(&it, name).is_ok())
}
