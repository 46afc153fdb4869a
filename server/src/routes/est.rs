//! Enrollment over Secure Transport (RFC 7030): how hosts get and renew their certificates.

use std::net::IpAddr;
use std::sync::Arc;

use davkeep_certs::est::{self, Lines};
use davkeep_certs::{RequestedKey, Summary};
use davkeep_client::routes::est::{
    BASE, CACERTS, CSR_ATTRIBUTES, NEWEST_CA, RECIPIENT, REPLY_TYPE, SIMPLE_ENROLL, SIMPLE_REENROLL,
};
use http::header::{ETAG, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use rustls::pki_types::CertificateDer;
use sha2::{Digest, Sha256};

use super::authentication::refuse_web_pages;
use super::context::{Context, Peer, Settings, blocking};
use super::refusals::ca_failure;
use crate::audit::Subject;
use crate::enrolments::{Enrolment, EnrolmentError};
use crate::http::conditions::Conditions;
use crate::http::reply::{self, header};
use crate::http::{LimitedBody, Refusal, Request, Response, credentials, prefer};

/// Whether this is a request of EST on the boot listener.
pub(super) fn is_enrolment(request: &Request) -> bool {
    matches!(
        operation(request),
        Some(CACERTS | CSR_ATTRIBUTES | SIMPLE_ENROLL)
    )
}

/// Whether this is a request of EST on the mTLS listener.
pub(super) fn is_renewal(request: &Request) -> bool {
    matches!(
        operation(request),
        Some(CACERTS | CSR_ATTRIBUTES | SIMPLE_REENROLL)
    )
}

pub(super) async fn handle_enrolment(
    context: &Arc<Context>,
    peer: &Peer,
    request: Request,
) -> Result<Response, Refusal> {
    let lines = lines_for(request.headers());
    if operation(&request) == Some(CACERTS) {
        require_read(&request)?;
        return certificates_reply(&peer.settings.own_cas, lines);
    }
    if operation(&request) == Some(CSR_ATTRIBUTES) {
        return require_read(&request).map(|()| reply::empty(StatusCode::NO_CONTENT));
    }
    if request.method() != Method::POST {
        let reason = "a host enrols with POST";
        return Err(Refusal::method_not_allowed(reason, "POST"));
    }
    let client = peer.address.ip();
    let audit = peer.audit.clone();
    audit.describe(Subject::new("enroll"));
    let enrolment = invited(context, request.headers(), client)?;
    audit.set_claimed_caller(|| format!("invitation:{}", enrolment.id), None);
    audit.describe(Subject::new("enroll").named(&enrolment.name));
    let recipient = request.headers().get(RECIPIENT);
    let recipient = recipient.map(|value| value.to_str().unwrap_or_default().to_owned());
    recipient.as_deref().map(check_recipient).transpose()?;
    let key = requested_key(request, &peer.settings).await?;

    let context = Arc::clone(context);
    blocking(move || {
        // The body may have been slow, and the invitation may have been revoked meanwhile.
        let settings = Arc::clone(&context.latest.borrow());
        let lifetime = settings.config.hosts.certificate_lifetime;
        let Enrolment { id, name, .. } = &*enrolment;
        let enrolments = &context.enrolments;
        // Whoever has a spent token must not be able to fill the record of what was let in.
        if enrolments.may_redeem(id, &key, &settings.policy) {
            audit.begin()?;
        }
        match enrolments.redeem(id, &key, recipient, lifetime, &settings.policy) {
            Ok(certificate) => issued("host enrolled", certificate, client, lines),
            Err(error) => {
                let reason = error.to_string();
                tracing::warn!(
                    { name, identity = %id, client = %client, reason },
                    "enrolment refused"
                );
                Err(error.into())
            }
        }
    })
    .await
}

pub(super) async fn handle_renewal(
    context: Arc<Context>,
    peer: Peer,
    request: Request,
) -> Result<Response, Refusal> {
    if operation(&request) == Some(CACERTS) {
        require_read(&request)?;
        return watch_ca_certificates(&context, request.headers()).await;
    }
    if operation(&request) == Some(CSR_ATTRIBUTES) {
        return require_read(&request).map(|()| reply::empty(StatusCode::NO_CONTENT));
    }
    if request.method() != Method::POST {
        let reason = "a host renews with POST";
        return Err(Refusal::method_not_allowed(reason, "POST"));
    }
    peer.audit
        .describe(Subject::new("renew").allow_unrecorded());
    refuse_web_pages(request.headers())?;
    let lines = lines_for(request.headers());
    let host = peer.identity.filter(|host| host.enrolment().is_some());
    let host = host.ok_or(EnrolmentError::NotEnrolled)?;
    let key = requested_key(request, &peer.settings).await?;
    let lifetime = peer.settings.config.hosts.certificate_lifetime;
    blocking(move || {
        peer.audit.begin()?;
        let certificate = context.enrolments.renew(&host, &key, lifetime)?;
        issued("host renewed", certificate, peer.address.ip(), lines)
    })
    .await
}

/// One host's bad key would fail the plan for all, so only one that can go beside the others' is
/// taken.
pub(super) fn check_recipient(text: &str) -> Result<(), Refusal> {
    match bech32::decode(text) {
        Ok((prefix, key)) if prefix.as_str() == "age" && key.len() == 32 => Ok(()),
        _ => Err(Refusal::bad_request(
            "a host's recipient must be one X25519 public key of age, which starts with age1",
        )),
    }
}

fn operation(request: &Request) -> Option<&str> {
    request.uri().path().strip_prefix(BASE)
}

fn require_read(request: &Request) -> Result<(), Refusal> {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let reason = "this address belongs to EST, and can only be read";
        return Err(Refusal::method_not_allowed(reason, "GET, HEAD"));
    }
    Ok(())
}

/// The enrolment whose name and token the request has.
fn invited(
    context: &Context,
    headers: &HeaderMap,
    client: IpAddr,
) -> Result<Arc<Enrolment>, EnrolmentError> {
    // Some clients send their credentials only after a 401, so this is not logged.
    let credentials = credentials::basic(headers).ok_or(EnrolmentError::WrongToken)?;
    let token = String::from_utf8_lossy(&credentials.password);
    let enrolments = &context.enrolments;
    if let Some(enrolment) = enrolments.with_token(&credentials.name, &token) {
        return Ok(enrolment);
    }
    // An unknown name may be a token in the wrong place.
    let name = Some(credentials.name).filter(|name| enrolments.has_name(name));
    let reason = EnrolmentError::WrongToken.to_string();
    tracing::warn!({ name, client = %client, reason }, "enrolment refused");
    Err(EnrolmentError::WrongToken)
}

async fn requested_key(request: Request, settings: &Settings) -> Result<RequestedKey, Refusal> {
    let mut body = LimitedBody::xml(request.into_body(), &settings.config.limits)?;
    let body = body.collect().await?;
    RequestedKey::from_est(&body).map_err(|error| Refusal::bad_request(error.to_string()))
}

/// The CA certificates. A client that has them already can wait for a rotation or a retirement.
async fn watch_ca_certificates(
    context: &Context,
    headers: &HeaderMap,
) -> Result<Response, Refusal> {
    let conditions = Conditions::of(headers);
    let is_news = |settings: &Arc<Settings>| !conditions.knows(&ca_etag(settings));
    let wait = prefer::wait(headers);
    let mut latest = context.latest.subscribe();
    if let Some(wait) = wait {
        let news = tokio::time::timeout(wait, async { latest.wait_for(is_news).await.is_ok() });
        context.stop.run_until_cancelled(news).await;
    }

    let settings = Arc::clone(&latest.borrow());
    let mut response = if is_news(&settings) {
        certificates_reply(&settings.own_cas, lines_for(headers))?
    } else {
        reply::empty(StatusCode::NOT_MODIFIED)
    };
    let newest_ca = settings.policy.verifier.newest_ca().to_owned();
    let headers = response.headers_mut();
    headers.insert(ETAG, header(ca_etag(&settings)));
    headers.insert(NEWEST_CA, header(newest_ca));
    if let Some(wait) = wait {
        prefer::confirm_wait(&mut response, wait);
    }
    Ok(response)
}

fn ca_etag(settings: &Settings) -> String {
    let mut digest = Sha256::new();
    for certificate in &settings.own_cas {
        digest.update(certificate);
    }
    format!("\"{}\"", hex::encode(&digest.finalize()[..12]))
}

/// No one form suits every client. strongSwan's `pki` is the one that sends no `User-Agent`.
fn lines_for(headers: &HeaderMap) -> Lines {
    if headers.contains_key(USER_AGENT) {
        Lines::Short
    } else {
        Lines::One
    }
}

/// Logs a new certificate, and sends it.
fn issued(
    event: &str,
    certificate: CertificateDer,
    client: IpAddr,
    lines: Lines,
) -> Result<Response, Refusal> {
    if let Ok(summary) = Summary::of(&certificate) {
        let expires = humantime::format_rfc3339_seconds(summary.not_after);
        tracing::info!(
            { name = summary.name, serial = %summary.serial, expires = %expires, client = %client },
            "{event}"
        );
    }
    certificates_reply(&[certificate], lines)
}

fn certificates_reply(certificates: &[CertificateDer], lines: Lines) -> Result<Response, Refusal> {
    let body = est::encode_certificates(certificates, lines).map_err(|cause| ca_failure(&cause))?;
    let mut response = reply::whole(StatusCode::OK, REPLY_TYPE, body);
    // RFC 8951 makes this header optional, but older clients need it.
    let base64 = HeaderValue::from_static("base64");
    let headers = response.headers_mut();
    headers.insert("content-transfer-encoding", base64);
    Ok(response)
}
