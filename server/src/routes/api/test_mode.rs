//! `/.davkeep/test`: faults, the record of requests, certificates and the reset.

use std::time::Duration;

use davkeep_certs::Flaw;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::ApiCall;
use crate::http::{Refusal, Response, reply};
use crate::intercept::{Fault, Interceptor};
use crate::routes::context::blocking;

const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(30 * 86_400);
/// How many entries the record has lost since the last reset.
const DROPPED_HEADER: &str = "davkeep-dropped";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CertificateRequest {
    name: String,
    flaw: Option<Value>,
}

pub(super) fn add_fault(call: &ApiCall) -> Result<Response, Refusal> {
    let fault: Fault = call.json(r#"{"method": "PUT", "status": 503, "times": 2}"#)?;
    interceptor(call)?.add_fault(fault);
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

pub(super) fn requests(call: &ApiCall) -> Result<Response, Refusal> {
    let (requests, dropped) = interceptor(call)?.requests();
    let mut response = reply::json(StatusCode::OK, &requests);
    if dropped > 0 {
        response
            .headers_mut()
            .insert(DROPPED_HEADER, dropped.into());
    }
    Ok(response)
}

pub(super) fn clear_faults(call: &ApiCall) -> Result<Response, Refusal> {
    interceptor(call)?.clear_faults();
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

pub(super) fn clear_requests(call: &ApiCall) -> Result<Response, Refusal> {
    interceptor(call)?.clear_requests();
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

fn interceptor(call: &ApiCall) -> Result<&Interceptor, Refusal> {
    call.context
        .interceptor
        .as_ref()
        .ok_or_else(Refusal::not_found)
}

pub(super) async fn certificate(call: ApiCall) -> Result<Response, Refusal> {
    let CertificateRequest { name, flaw } = call.json(r#"{"name": "alice", "flaw": "expired"}"#)?;
    davkeep_certs::check_name(&name).map_err(|error| Refusal::bad_request(error.to_string()))?;
    let flaw = flaw.filter(|flaw| flaw != "none").map(Flaw::deserialize);
    let flaw = flaw
        .transpose()
        .map_err(|error| Refusal::bad_request(format!("flaw: {error}")))?;
    let pki = call.context.state.pki();
    let issued = blocking(move || {
        let issued = match flaw {
            Some(flaw) => pki.issue_flawed(&name, flaw),
            None => pki.issue(&name, CERTIFICATE_LIFETIME, None),
        };
        issued.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    })
    .await?;
    if flaw == Some(Flaw::Revoked) {
        let serial = &issued.summary.serial;
        call.context
            .wait_until_revoked(|all| all.contains("", serial))
            .await?;
    }
    let pair = json!({ "certificate": issued.certificate, "key": issued.key });
    Ok(reply::json(StatusCode::OK, &pair))
}

pub(super) async fn reset(call: ApiCall) -> Result<Response, Refusal> {
    let interceptor = interceptor(&call)?.clone();
    // A client that hangs up must not leave the reset half done.
    let task = tokio::spawn(async move {
        let _paused = interceptor.reset().await;
        let context = call.context;
        context.files.store().create_root()?;
        context.files.clear().await?;
        context.throttle.clear();
        blocking(move || {
            context.enrolments.remove_invitations()?;
            context.audit.clear()?;
            Ok(context.links.clear()?)
        })
        .await
    });
    task.await.map_err(std::io::Error::from)??;
    Ok(reply::empty(StatusCode::NO_CONTENT))
}
