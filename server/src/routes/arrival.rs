//! Takes a request from a connection, and hands it to the interceptor or to the router.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use davkeep_client::routes;
use headers::{Connection, HeaderMapExt};
use http::Version;
use http_body::Body;
use http_body_util::Either;
use hyper::body::Incoming;

use super::context::Context;
use super::intercepted::{self, HangUp};
use super::peer::Peer;
use super::router::{Seen, route};
use crate::http::{LoggedBody, Request, RequestBody};

pub(crate) async fn respond(
    context: Arc<Context>,
    peer: Peer,
    request: http::Request<Incoming>,
) -> Result<http::Response<LoggedBody>, HangUp> {
    if let Some(interceptor) = &context.interceptor
        && routes::below(routes::TEST, request.uri().path()).is_none()
    {
        return Box::pin(intercepted::respond(interceptor, &context, peer, request)).await;
    }
    let (head, incoming) = request.into_parts();
    let mut seen = Seen::new(&peer, &head);
    let has_http1_body = head.version <= Version::HTTP_11 && !incoming.is_end_stream();
    let was_read = has_http1_body.then(Arc::<AtomicBool>::default);
    let body = RequestBody {
        source: Either::Left(incoming),
        was_read: was_read.clone(),
    };
    let request = Request::from_parts(head, body);
    let mut response = route(&context, peer, request, &mut seen).await;
    // An unread body would be taken for the next request, so hyper closes the connection.
    // The client must know not to send another request on it.
    if was_read.is_some_and(|flag| !flag.load(Ordering::Relaxed)) {
        response.headers_mut().typed_insert(Connection::close());
    }
    Ok(seen.finish(&context, response))
}
