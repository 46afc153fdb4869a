//! Records a request and applies its fault, around the ordinary routes.

use std::sync::Arc;
use std::time::Duration;

use http::header::{EXPECT, SERVER, WWW_AUTHENTICATE};
use http::{HeaderName, HeaderValue, Method, StatusCode};
use http_body::Body as _;
use http_body_util::Either;
use hyper::body::Incoming;

use super::context::{Context, ListenerKind, Peer};
use super::local;
use super::refusals::BASIC_CHALLENGE;
use super::router::{RequestLog, route};
use crate::http::{Body, LoggedBody, RequestBody, Response, Tap, reply};
use crate::intercept::{Cut, Effect, Interceptor, RecordedRequest, cut_reply};

/// In place of a reply. Over HTTP/1 it closes the connection, and over HTTP/2 it resets the stream.
#[derive(Debug, thiserror::Error)]
#[error("a fault has ended the request")]
pub(crate) struct HangUp;

/// A request's entry in the record. Dropping it completes the entry, also if the client has left.
struct Entry<'a> {
    interceptor: &'a Interceptor,
    number: usize,
    tap: Tap,
}

pub(super) async fn respond(
    interceptor: &Interceptor,
    context: &Arc<Context>,
    peer: Peer,
    request: http::Request<Incoming>,
) -> Result<http::Response<LoggedBody>, HangUp> {
    // Many clients send their login only after a 401. That first try must not use up a fault,
    // and neither may a stranger.
    let is_local = peer.listener == ListenerKind::Local;
    let local_caller = is_local.then(|| local::caller(context, &request)).flatten();
    let may_get_fault = !is_local || local_caller.is_some();
    let (head, incoming) = request.into_parts();
    let mut log = RequestLog::new(&peer, &head);
    let caller = peer
        .identity
        .as_ref()
        .map(|it| it.rights.caller.to_string())
        .or(local_caller.map(|it| it.to_string()));
    let (number, effect) = interceptor.begin(RecordedRequest::of(&head, caller), may_get_fault);
    let upload_cut = match effect {
        Some(Effect::Cut(cut @ Cut::HalfWay)) if !incoming.is_end_stream() => Some(cut),
        Some(Effect::Cut(cut)) if head.method == Method::PUT => Some(cut),
        _ => None,
    };
    let cut_at = upload_cut.map(|cut| cut.bytes_of(incoming.size_hint().exact()));
    let tap = Tap::new(incoming, cut_at);
    let entry = Entry {
        interceptor,
        number,
        tap: tap.clone(),
    };
    let stall = peer.settings.config.limits.stall_timeout;
    // Such a client sends its body only if it is asked for it.
    let waits_to_send = head.headers.contains_key(EXPECT);
    let pause = async |time: Duration| {
        let sleep = context.stop.run_until_cancelled(tokio::time::sleep(time));
        sleep.await.ok_or(HangUp)
    };

    if !matches!(
        effect,
        None | Some(Effect::DelayReply(_) | Effect::LoseReply)
    ) {
        interceptor.signal_fault();
    }
    let response = match &effect {
        Some(Effect::Status {
            status,
            headers,
            body,
        }) => with_status(*status, headers, body).ok_or(HangUp)?,
        Some(Effect::Restart) => {
            interceptor.restart();
            return Err(HangUp);
        }
        _ => {
            if let Some(Effect::Delay(time)) = effect {
                let _ = tokio::time::timeout(stall, tap.read_ahead()).await;
                pause(time).await?;
            }
            let body = RequestBody {
                source: Either::Right(tap.clone()),
                was_read: None,
            };
            let request = http::Request::from_parts(head, body);
            route(context, peer, request, &mut log).await
        }
    };
    if !waits_to_send {
        tap.clone().drain(stall).await;
    }
    if upload_cut.is_some() {
        return Err(HangUp);
    }
    interceptor.update(number, |request| {
        request.status = Some(response.status().as_u16());
        if let Some(caller) = log.caller() {
            request.caller = Some(caller.to_string());
        }
    });
    drop(entry);

    let response = match effect {
        Some(Effect::DelayReply(time)) => {
            interceptor.signal_fault();
            pause(time).await?;
            response
        }
        Some(Effect::LoseReply) => {
            interceptor.signal_fault();
            return Err(HangUp);
        }
        Some(Effect::Cut(cut)) => cut_reply(response, cut).ok_or(HangUp)?,
        // This reply stands for a proxy's, so clients must not take it for davkeep's own word.
        Some(Effect::Status { .. }) => {
            let named = response.headers().get(SERVER).cloned();
            let mut response = log.finish(context, response);
            response.headers_mut().remove(SERVER);
            response
                .headers_mut()
                .extend(named.map(|name| (SERVER, name)));
            return Ok(response);
        }
        _ => response,
    };
    Ok(log.finish(context, response))
}

fn with_status(status: u16, headers: &[(String, String)], body: &str) -> Option<Response> {
    let mut response = reply::empty(StatusCode::from_u16(status).ok()?);
    *response.body_mut() = Body::Whole(body.to_owned().into());
    for (name, value) in headers {
        let name = HeaderName::try_from(name).ok()?;
        response
            .headers_mut()
            .append(name, HeaderValue::try_from(value).ok()?);
    }
    // Many clients send their login only after a challenge.
    if status == 401 {
        let challenge = HeaderValue::from_static(BASIC_CHALLENGE);
        response
            .headers_mut()
            .entry(WWW_AUTHENTICATE)
            .or_insert(challenge);
    }
    Some(response)
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let (size, sha256) = self.tap.summary();
        self.interceptor.update(self.number, |request| {
            request.body_size = size;
            request.body_sha256 = Some(sha256);
        });
    }
}
