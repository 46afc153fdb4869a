//! `/.davkeep/test`: faults, the record of requests, certificates and the reset.

use std::sync::Arc;
use std::time::Duration;

use davkeep_certs::Flaw;
use davkeep_client::routes;
use http::{HeaderValue, StatusCode};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};

use super::ApiCall;
use crate::http::{Refusal, Response, reply};
use crate::intercept::{Cut, Effect, Fault, Interceptor};
use crate::routes::context::blocking;

const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(30 * 86_400);
/// How many entries the record has lost since the last reset.
const DROPPED_HEADER: &str = "davkeep-dropped";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FaultRequest {
    method: Option<String>,
    path: Option<String>,
    times: Option<usize>,
    status: Option<u16>,
    retry_after: Option<Value>,
    delay: Option<String>,
    cut_after: Option<u64>,
    lose_reply: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CertificateRequest {
    name: String,
    flaw: Option<Value>,
}

pub(super) fn add_fault(call: &ApiCall) -> Result<Response, Refusal> {
    let request: FaultRequest = call.json(r#"{"method": "PUT", "status": 503, "times": 2}"#)?;
    interceptor(call)?.add_fault(request.fault().map_err(Refusal::bad_request)?);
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
    // This comes first, so that no delayed request lands afterwards.
    interceptor(&call)?.reset();
    call.context.files.clear().await?;
    let context = Arc::clone(&call.context);
    blocking(move || Ok(context.links.clear()?)).await?;
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

impl FaultRequest {
    fn fault(self) -> Result<Fault, String> {
        let mut fault = Fault::new(self.effect()?);
        if self.times == Some(0) {
            return Err("times is 0, so the fault has no effect".to_owned());
        }
        fault.times = self.times.unwrap_or(fault.times);
        if let Some(method) = self.method {
            if method.is_empty() || !method.bytes().all(|byte| byte.is_ascii_alphabetic()) {
                return Err(
                    "method must be one method, such as PUT; leave it out for all".to_owned(),
                );
            }
            fault.method = Some(method.to_ascii_uppercase());
        }
        if let Some(path) = self.path {
            if !path.starts_with('/') || path.contains(['?', '*']) {
                return Err(
                    "path must start with a slash, and takes no query and no pattern".to_owned(),
                );
            }
            if routes::below(routes::TEST, &path).is_some() {
                return Err("path is a route of test mode, so the fault has no effect".to_owned());
            }
            fault.path = Some(percent_decode_str(&path).decode_utf8_lossy().into_owned());
        }
        Ok(fault)
    }

    fn effect(&self) -> Result<Effect, String> {
        let mut effects = Vec::new();
        let mut headers = Vec::new();
        if let Some(value) = &self.retry_after {
            if self.status.is_none() {
                return Err("retry_after needs status".to_owned());
            }
            headers.push(("retry-after".to_owned(), retry_after(value)?));
        }
        if let Some(status) = self.status {
            if !(200..600).contains(&status) {
                return Err("status must be from 200 to 599".to_owned());
            }
            effects.push(Effect::Status(status, headers));
        }
        if let Some(text) = &self.delay {
            let time =
                davkeep_client::duration(text).map_err(|reason| format!("delay: {reason}"))?;
            effects.push(Effect::Delay(time));
        }
        effects.extend(self.cut_after.map(|bytes| Effect::Cut(Cut::After(bytes))));
        if self.lose_reply == Some(true) {
            effects.push(Effect::LoseReply);
        }
        match &effects[..] {
            [effect] => Ok(effect.clone()),
            [] => Err(
                "the fault has no effect; give status, delay, cut_after or lose_reply".to_owned(),
            ),
            _ => Err(format!("a fault has one effect, and this has {effects:?}")),
        }
    }
}

/// Seconds, a duration such as `2s`, or any other text for the header.
fn retry_after(value: &Value) -> Result<String, String> {
    match value {
        Value::Number(seconds) if seconds.is_u64() => Ok(seconds.to_string()),
        Value::String(text) if HeaderValue::try_from(text).is_ok() => {
            let seconds = davkeep_client::duration(text).map(|time| time.as_secs().to_string());
            Ok(seconds.unwrap_or_else(|_| text.clone()))
        }
        _ => Err("retry_after must be whole seconds, or the text of that header".to_owned()),
    }
}
