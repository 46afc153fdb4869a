//! Which certificate a client is shown, and the TLS configurations that show it.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::ServerName;
use rustls::server::{ClientHello, ParsedCertificate};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::access::Verifier;
use crate::doors::Door;

/// Each is made anew with its session cache whenever trust changes, so no session outlives a revocation.
pub(crate) struct Tls {
    /// The operator's and the ACME certificate, where there are any, and last of all that of our own CA.
    faces: Vec<Face>,
}

struct Face {
    certificate: Arc<CertifiedKey>,
    mutual: Arc<ServerConfig>,
    anonymous: Arc<ServerConfig>,
}

impl Tls {
    pub(crate) fn new(certificates: Vec<Arc<CertifiedKey>>, verifier: &Arc<Verifier>) -> Self {
        let face = |certificate: Arc<CertifiedKey>| {
            let builder = davkeep_certs::tls::server();
            let resolver = Arc::new(SingleCertAndKey::from(Arc::clone(&certificate)));
            let mut mutual = builder
                .clone()
                .with_client_cert_verifier(Arc::clone(verifier) as _)
                .with_cert_resolver(resolver.clone());
            let mut anonymous = builder.with_no_client_auth().with_cert_resolver(resolver);
            mutual.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
            // Strangers get no HTTP/2, whose pings would keep an idle connection open.
            anonymous.alpn_protocols = mutual.alpn_protocols[1..].to_vec();
            Face { certificate, mutual: Arc::new(mutual), anonymous: Arc::new(anonymous) }
        };
        Self { faces: certificates.into_iter().map(face).collect() }
    }

    /// A client that connects by address sends no name, so `local` stands in for it.
    pub(crate) fn choose(
        &self,
        door: Door,
        hello: &ClientHello,
        local: impl FnOnce() -> Option<IpAddr>,
    ) -> Arc<ServerConfig> {
        let face = match &self.faces[..] {
            [only] => only,
            _ => self.face_for(
                hello.server_name().map_or_else(|| local().map(ServerName::from), |name| name.try_into().ok()),
            ),
        };
        Arc::clone(if door == Door::Dav { &face.mutual } else { &face.anonymous })
    }

    /// Whether a client that asks for `host` is shown another certificate than that of our own CA.
    pub(crate) fn is_public(&self, host: &str) -> bool {
        !std::ptr::eq(self.face_for(host.try_into().ok()), &self.faces[self.faces.len() - 1])
    }

    fn face_for(&self, name: Option<ServerName>) -> &Face {
        let covers = |face: &&Face| {
            let certificate = ParsedCertificate::try_from(&face.certificate.cert[0]).ok();
            certificate
                .zip(name.as_ref())
                .is_some_and(|(it, name)| rustls::client::verify_server_name(&it, name).is_ok())
        };
        self.faces.iter().find(covers).unwrap_or(&self.faces[self.faces.len() - 1])
    }
}
