//! Cuts the body of a reply.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use headers::{ContentLength, HeaderMapExt};
use http_body::Body as _;
use http_body_util::BodyExt;

use super::fault::Cut;
use crate::http::{Body, Response};

/// This gives the first part of a reply time to be sent before its connection closes.
const PAUSE_BEFORE_CUT: Duration = Duration::from_millis(50);

/// The same reply, with a body that breaks off. `None` if it has no body.
pub(crate) fn cut_reply(response: Response, cut: Cut) -> Option<Response> {
    let (mut head, body) = response.into_parts();
    if body.is_end_stream() {
        return None;
    }
    let declared = head.headers.typed_get::<ContentLength>();
    let length = body.size_hint().exact().or(declared.map(|length| length.0));
    if let Some(length) = length {
        head.headers.typed_insert(ContentLength(length));
    }
    let first_part = stream::unfold((body, cut.bytes_of(length)), async |(mut body, left)| {
        if left == 0 {
            return None;
        }
        let mut data: Bytes = body.frame().await?.ok()?.into_data().ok()?;
        data.truncate(left as usize);
        let left = left - data.len() as u64;
        Some((Ok(data), (body, left)))
    });
    let failure = stream::once(async {
        tokio::time::sleep(PAUSE_BEFORE_CUT).await;
        Err(io::Error::other("a fault has cut the reply"))
    });
    Some(Response::from_parts(
        head,
        Body::streamed(first_part.chain(failure)),
    ))
}
