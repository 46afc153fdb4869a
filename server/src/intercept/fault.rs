//! What can be made to go wrong with a request.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use headers::{ContentLength, HeaderMapExt};
use http_body::Body as _;
use http_body_util::BodyExt;

use super::interceptor::RecordedRequest;
use crate::http::{Body, Response};

/// This gives the first part of a reply time to be sent before its connection closes.
const PAUSE_BEFORE_CUT: Duration = Duration::from_millis(50);

/// An effect, and the requests that get it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fault {
    pub effect: Effect,
    /// In upper case. `None` matches all.
    pub method: Option<String>,
    /// Without percent-encoding. A final slash does not matter. `None` matches all.
    pub path: Option<String>,
    /// How many matching requests pass first.
    pub after: usize,
    /// How many get the effect then.
    pub times: usize,
}

#[derive(Clone)]
#[non_exhaustive]
pub enum Effect {
    /// Answers with this status and these headers. The request is not carried out.
    Status(u16, Vec<(String, String)>),
    /// Holds the request back. If the client gives up meanwhile, it is not carried out.
    Delay(Duration),
    /// Carries the request out, and holds its reply back.
    DelayReply(Duration),
    Cut(Cut),
    /// Carries the request out, and hangs up without a reply.
    LoseReply,
    /// Calls this, and hangs up. The request is not carried out.
    HangUp(Arc<dyn Fn() + Send + Sync>),
}

/// Where a body breaks off.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Cut {
    /// After this many bytes of a PUT, or of the reply to any other method.
    After(u64),
    /// Half-way through the request's body, or else the reply's.
    HalfWay,
}

impl Fault {
    /// A fault for every request.
    pub fn new(effect: Effect) -> Self {
        Self {
            effect,
            method: None,
            path: None,
            after: 0,
            times: usize::MAX,
        }
    }

    /// Counts a request against `after` and `times`. Returns whether the fault applies to it.
    pub(super) fn count_and_check(&mut self, request: &RecordedRequest) -> bool {
        if self.times == 0 || !self.matches(request) {
            return false;
        }
        if self.after > 0 {
            self.after -= 1;
            return false;
        }
        self.times -= 1;
        true
    }

    fn matches(&self, request: &RecordedRequest) -> bool {
        let is_same = |path: &str| path.trim_matches('/') == request.path.trim_matches('/');
        let method = self.method.as_deref();
        method.is_none_or(|method| method == request.method)
            && self.path.as_deref().is_none_or(is_same)
    }
}

impl Effect {
    /// What the record calls it.
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Status(..) => "status",
            Self::Delay(_) => "delay",
            Self::DelayReply(_) => "delay_reply",
            Self::Cut(_) => "cut_after",
            Self::LoseReply => "lose_reply",
            Self::HangUp(_) => "hang_up",
        }
    }
}

impl fmt::Debug for Effect {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl Cut {
    /// How much of a body passes. That is never all of it, or nothing would have gone wrong.
    pub(crate) fn bytes_of(self, length: Option<u64>) -> u64 {
        match (self, length) {
            (Self::After(bytes), Some(length)) => bytes.min(length.saturating_sub(1)),
            (Self::After(bytes), None) => bytes,
            (Self::HalfWay, _) => length.unwrap_or_default() / 2,
        }
    }
}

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
