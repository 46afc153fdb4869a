//! What can be made to go wrong with a request, from Rust and as JSON.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use davkeep_client::routes;
use futures_util::{StreamExt, stream};
use headers::{ContentLength, HeaderMapExt};
use http::{HeaderName, HeaderValue, Method};
use http_body::Body as _;
use http_body_util::BodyExt;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value;

use crate::http::{Body, Response};

/// This gives the first part of a reply time to be sent before its connection closes.
const PAUSE_BEFORE_CUT: Duration = Duration::from_millis(50);

/// Something that goes wrong between a client and the server. One that is made in Rust applies to
/// the next request only, unless it is told otherwise.
///
/// ```
/// use davkeep::intercept::Fault;
///
/// let busy = Fault::status(503).header("retry-after", "1").on("PUT").at("/secret").times(2);
/// ```
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "FaultJson")]
#[must_use]
pub struct Fault {
    pub(super) effect: Effect,
    /// In upper case.
    method: Option<String>,
    path: Option<String>,
    after: usize,
    pub(super) times: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum Effect {
    Status {
        status: u16,
        headers: Vec<(String, String)>,
        body: String,
    },
    Delay(Duration),
    DelayReply(Duration),
    Cut(Cut),
    LoseReply,
    Restart,
}

/// Where a body breaks off.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cut {
    /// After this many bytes of a PUT, or of the reply to any other method.
    After(u64),
    /// Half-way through the request's body, or else the reply's.
    HalfWay,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FaultJson {
    method: Option<String>,
    path: Option<String>,
    after: Option<usize>,
    times: Option<usize>,
    status: Option<u16>,
    retry_after: Option<Value>,
    headers: Option<BTreeMap<String, String>>,
    body: Option<String>,
    delay: Option<String>,
    delay_reply: Option<String>,
    cut_after: Option<u64>,
    lose_reply: Option<bool>,
}

impl Fault {
    /// Answers with this status. The request is not carried out.
    pub fn status(status: u16) -> Self {
        Self::new(Effect::Status {
            status,
            headers: Vec::new(),
            body: String::new(),
        })
    }

    /// Holds the request back. If the client gives up meanwhile, it is not carried out.
    pub fn delay(delay: Duration) -> Self {
        Self::new(Effect::Delay(delay))
    }

    /// Lets the request take effect, and holds its reply back.
    pub fn delayed_reply(delay: Duration) -> Self {
        Self::new(Effect::DelayReply(delay))
    }

    /// Cuts the connection half-way through the request's body, or else the reply's.
    pub fn cut_mid_body() -> Self {
        Self::new(Effect::Cut(Cut::HalfWay))
    }

    /// Cuts the connection after this many bytes of a PUT, or of the reply to any other method.
    pub fn cut_after(bytes: u64) -> Self {
        Self::new(Effect::Cut(Cut::After(bytes)))
    }

    /// Lets the request take effect, and hangs up without a reply.
    pub fn lost_reply() -> Self {
        Self::new(Effect::LoseReply)
    }

    /// Hangs up on the request, and calls what [`on_restart`](super::Interceptor::on_restart) was
    /// given. The testkit restarts its server there.
    pub fn restart() -> Self {
        Self::new(Effect::Restart)
    }

    /// Applies only to requests with this method.
    pub fn on(mut self, method: &str) -> Self {
        self.method = Some(method.to_ascii_uppercase());
        self
    }

    /// Applies only to this path, as the record or a URL spells it. One that ends in `/*` matches
    /// all below that folder.
    pub fn at(mut self, path: &str) -> Self {
        self.path = Some(format!("/{}", path.trim_matches('/')));
        self
    }

    /// Lets this many matching requests pass first.
    pub fn after(self, after: usize) -> Self {
        Self { after, ..self }
    }

    /// Applies to this many matching requests.
    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    /// Applies to every matching request until the faults are cleared.
    pub fn always(self) -> Self {
        self.times(usize::MAX)
    }

    /// Adds a header to the answer of [`status`](Self::status).
    pub fn header(mut self, name: &str, value: &str) -> Self {
        if let Effect::Status { headers, .. } = &mut self.effect {
            headers.push((name.to_owned(), value.to_owned()));
        }
        self
    }

    /// Gives the answer of [`status`](Self::status) a body.
    pub fn body(mut self, text: &str) -> Self {
        if let Effect::Status { body, .. } = &mut self.effect {
            text.clone_into(body);
        }
        self
    }

    fn new(effect: Effect) -> Self {
        Self {
            effect,
            method: None,
            path: None,
            after: 0,
            times: 1,
        }
    }

    /// Counts a request against `after` and `times`. Returns whether the fault applies to it.
    pub(super) fn count_and_check(&mut self, method: &str, path: &str) -> bool {
        let is_match = self.method.as_ref().is_none_or(|own| own == method) && self.covers(path);
        if self.times == 0 || !is_match {
            return false;
        }
        if self.after > 0 {
            self.after -= 1;
            return false;
        }
        self.times -= 1;
        true
    }

    /// `path` has no percent-encoding.
    fn covers(&self, path: &str) -> bool {
        let Some(pattern) = &self.path else {
            return true;
        };
        let path = format!("/{}", path.trim_matches('/'));
        let folder = pattern.strip_suffix('*').filter(|rest| rest.ends_with('/'));
        let text = folder.unwrap_or(pattern);
        let spellings = [text, &percent_decode_str(text).decode_utf8_lossy()];
        spellings.iter().any(|text| match folder {
            Some(_) => path.starts_with(text) && path != *text,
            None => path == *text,
        })
    }
}

impl TryFrom<FaultJson> for Fault {
    type Error = String;

    fn try_from(json: FaultJson) -> Result<Self, String> {
        let mut fault = json.effect()?.after(json.after.unwrap_or(0));
        fault.times = json.times.unwrap_or(usize::MAX);
        if fault.times == 0 {
            return Err("times is 0, so the fault has no effect".to_owned());
        }
        if let Some(method) = &json.method {
            if method.contains(['*', '|']) || method.parse::<Method>().is_err() {
                return Err("method must be one method, such as PUT; leave it out for all".into());
            }
            fault = fault.on(method);
        }
        if let Some(path) = &json.path {
            let exact = path.strip_suffix("/*").unwrap_or(path);
            if !path.starts_with('/') || exact.contains(['?', '*']) {
                return Err(
                    "path must start with a slash, and takes no query and no pattern but a \
                     final /*; in a name, spell ? as %3F and * as %2A"
                        .into(),
                );
            }
            if routes::below(routes::TEST, path).is_some() {
                return Err("path is a route of test mode, so the fault has no effect".to_owned());
            }
            fault = fault.at(path);
        }
        Ok(fault)
    }
}

impl FaultJson {
    fn effect(&self) -> Result<Fault, String> {
        let duration = |key: &str, text: &Option<String>| {
            let time = text.as_deref().map(davkeep_client::duration).transpose();
            time.map_err(|reason| format!("{key}: {reason}"))
        };
        let effects = [
            self.answer()?,
            duration("delay", &self.delay)?.map(Fault::delay),
            duration("delay_reply", &self.delay_reply)?.map(Fault::delayed_reply),
            self.cut_after.map(Fault::cut_after),
            (self.lose_reply == Some(true)).then(Fault::lost_reply),
        ];
        let effects: Vec<Fault> = effects.into_iter().flatten().collect();
        let names: Vec<&str> = effects.iter().map(|fault| fault.effect.name()).collect();
        match &effects[..] {
            [only] => Ok(only.clone()),
            [] => Err(
                "the fault has no effect; give status, delay, delay_reply, cut_after or lose_reply"
                    .into(),
            ),
            _ => Err(format!(
                "a fault has one effect, and this has [{}]",
                names.join(", ")
            )),
        }
    }

    fn answer(&self) -> Result<Option<Fault>, String> {
        let Some(status) = self.status else {
            let given = [
                ("retry_after", self.retry_after.is_some()),
                ("headers", self.headers.is_some()),
                ("body", self.body.is_some()),
            ];
            return match given.iter().find(|(_, is_given)| *is_given) {
                Some((key, _)) => Err(format!("{key} needs status")),
                None => Ok(None),
            };
        };
        if !(200..600).contains(&status) {
            return Err("status must be from 200 to 599".to_owned());
        }
        if matches!(status, 204 | 304) && self.body.is_some() {
            return Err(format!("a reply of {status} cannot have a body"));
        }
        let mut fault = Fault::status(status).body(self.body.as_deref().unwrap_or_default());
        if let Some(value) = &self.retry_after {
            fault = fault.header("retry-after", &retry_after(value)?);
        }
        for (name, value) in self.headers.iter().flatten() {
            let is_framing =
                ["content-length", "transfer-encoding"].contains(&&*name.to_lowercase());
            if is_framing
                || HeaderName::try_from(name).is_err()
                || HeaderValue::try_from(value).is_err()
            {
                return Err(format!("headers: {name:?} cannot be sent like that"));
            }
            fault = fault.header(name, value);
        }
        Ok(Some(fault))
    }
}

impl Effect {
    /// What the record calls it.
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Status { .. } => "status",
            Self::Delay(_) => "delay",
            Self::DelayReply(_) => "delay_reply",
            Self::Cut(_) => "cut_after",
            Self::LoseReply => "lose_reply",
            Self::Restart => "restart",
        }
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
