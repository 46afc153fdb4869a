//! The requests of EST (RFC 7030), and the checks of their replies.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use davkeep_certs::{Summary, est, pem, tls};
use davkeep_client::routes::est as route;
use davkeep_client::{Https, Refusal, Reply};
use http::header::{CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use http::{HeaderValue, Method, StatusCode};
use rcgen::{KeyPair, PublicKeyData};
use reqwest::RequestBuilder;
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;

use crate::failure::explain;

/// The longest that the server holds a request.
const HOLD: Duration = Duration::from_secs(300);
const MAX_REPLY_BYTES: usize = 1 << 20;

/// One listener's EST routes.
pub(super) struct Est {
    pub(super) https: Https,
    /// What the routes start with, after the client's URL.
    pub(super) base: &'static str,
}

/// The server's CAs.
pub(super) struct Authorities {
    pub(super) certificates: Vec<CertificateDer<'static>>,
    /// The subject of the one that signs new certificates.
    pub(super) newest: Option<String>,
    pub(super) etag: Option<HeaderValue>,
    /// By the server's clock.
    pub(super) time: SystemTime,
}

/// A certificate that has been checked, and its key.
pub(super) struct Issued {
    /// The content of `identity.pem`.
    pub(super) pair: String,
    pub(super) certificate: Summary,
}

impl Est {
    pub(super) async fn authorities(&self) -> Result<Authorities> {
        let request = self.request(Method::GET, route::CACERTS);
        let (reply, body) = self.send(request, Duration::ZERO).await?;
        let headers = reply.headers();
        let newest = headers.get(route::NEWEST_CA);
        Ok(Authorities {
            certificates: decode(&body)?,
            newest: newest.and_then(|value| Some(value.to_str().ok()?.to_owned())),
            etag: headers.get(ETAG).cloned(),
            time: reply.time(),
        })
    }

    /// Returns when the CAs no longer have this tag. It fails if the server stops holding it first.
    pub(super) async fn hold_authorities(&self, etag: &HeaderValue) -> Result<()> {
        let request = self
            .request(Method::GET, route::CACERTS)
            .header(IF_NONE_MATCH, etag)
            .header("prefer", format!("wait={}", HOLD.as_secs()));
        self.send(request, HOLD).await.map(drop)
    }

    pub(super) async fn enroll(
        &self,
        name: &str,
        token: &str,
        key: &KeyPair,
        recipient: &str,
    ) -> Result<Vec<u8>> {
        let request = self.signing_request(route::SIMPLE_ENROLL, name, key)?;
        let request = request
            .header(route::RECIPIENT, recipient)
            .basic_auth(name, Some(token));
        let (_, body) = self.send(request, Duration::ZERO).await?;
        Ok(body)
    }

    pub(super) async fn reenroll(&self, name: &str, key: &KeyPair) -> Result<Vec<u8>> {
        let request = self.signing_request(route::SIMPLE_REENROLL, name, key)?;
        let (_, body) = self.send(request, Duration::ZERO).await?;
        Ok(body)
    }

    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.https.request(method, &format!("{}{route}", self.base))
    }

    async fn send(&self, request: RequestBuilder, wait: Duration) -> Result<(Reply, Vec<u8>)> {
        let mut reply = self.https.send(request, wait).await.map_err(explain)?;
        if reply.status() != StatusCode::OK {
            return Err(explain(reply.into_error().await));
        }
        let body = reply.body(MAX_REPLY_BYTES).await.map_err(explain)?;
        Ok((reply, body))
    }

    fn signing_request(&self, route: &str, name: &str, key: &KeyPair) -> Result<RequestBuilder> {
        let request = self.request(Method::POST, route);
        Ok(request
            .header(CONTENT_TYPE, route::REQUEST_TYPE)
            .body(est::encode_request(name, key)?))
    }
}

/// Whether the server has turned down the invitation or the certificate itself.
pub(super) fn is_of_credentials(refusal: &Refusal) -> bool {
    [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&refusal.status)
}

impl Issued {
    /// Finds the certificate for `key` in a reply, and checks that the server would accept it.
    pub(super) fn check(reply: &[u8], key: &KeyPair, authorities: &Authorities) -> Result<Self> {
        let public_key = key.subject_public_key_info();
        let is_for_key = |der: &CertificateDer| {
            Summary::of(der).is_ok_and(|summary| summary.public_key == public_key)
        };
        let der = decode(reply)?
            .into_iter()
            .find(is_for_key)
            .context("the server sent a certificate that is not for this host's key")?;

        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.certificates.iter().cloned());
        WebPkiClientVerifier::builder_with_provider(roots.into(), tls::crypto())
            .build()?
            .verify_client_cert(
                &der,
                &[],
                UnixTime::since_unix_epoch(authorities.time.duration_since(UNIX_EPOCH)?),
            )
            .context("the server sent a certificate that is not valid under its own CAs")?;
        Ok(Self {
            pair: key.serialize_pem() + &pem::encode(&der),
            certificate: Summary::of(&der)?,
        })
    }
}

fn decode(body: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = est::decode_certificates(body).context("the reply holds no certificate")?;
    for certificate in &certificates {
        Summary::of(certificate).context("the reply holds a damaged certificate")?;
    }
    Ok(certificates)
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa};

    use super::*;

    fn authority() -> CertifiedIssuer<'static, KeyPair> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, davkeep_certs::new_key().unwrap()).unwrap()
    }

    #[test]
    fn only_a_certificate_for_our_key_from_one_of_the_cas_is_accepted() {
        let trusted = authority();
        let authorities = Authorities {
            certificates: vec![trusted.der().clone()],
            newest: None,
            etag: None,
            time: SystemTime::now(),
        };
        let our_key = davkeep_certs::new_key().unwrap();
        let fault = |key: &KeyPair, issuer: &CertifiedIssuer<KeyPair>| {
            let certificate = CertificateParams::default().signed_by(key, issuer).unwrap();
            let reply = est::encode_certificates(&[certificate.into()], est::Lines::Short).unwrap();
            let checked = Issued::check(reply.as_bytes(), &our_key, &authorities);
            checked.err().map(|error| error.to_string())
        };
        assert_eq!(fault(&our_key, &trusted), None);
        let other_key = davkeep_certs::new_key().unwrap();
        assert!(fault(&other_key, &trusted).unwrap().contains("host's key"));
        assert!(fault(&our_key, &authority()).unwrap().contains("own CAs"));
        assert!(Issued::check(b"<html>", &our_key, &authorities).is_err());
    }
}
