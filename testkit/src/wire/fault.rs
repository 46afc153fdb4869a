//! The faults that a test can inject.

use std::time::Duration;

use crate::request::Request;

/// Something that goes wrong between the provider and the server. By default it applies to the next
/// request only.
///
/// ```
/// use davkeep_testkit::Fault;
///
/// let busy = Fault::status(503).header("retry-after", "1").on("PUT").at("/secret").times(2);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Fault {
    pub(super) effect: Effect,
    pub(super) headers: Vec<(String, String)>,
    method: Option<String>,
    path: Option<String>,
    after: usize,
    times: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Effect {
    Status(u16),
    Delay(Duration),
    DelayReply(Duration),
    Cut,
    LoseReply,
    Restart,
}

impl Fault {
    /// Answers with this status. The server never sees the request.
    pub fn status(status: u16) -> Self {
        Self::new(Effect::Status(status))
    }

    /// Holds the request back. If the client gives up meanwhile, the server never sees it.
    pub fn delay(delay: Duration) -> Self {
        Self::new(Effect::Delay(delay))
    }

    /// Lets the request take effect, and holds its reply back.
    pub fn delayed_reply(delay: Duration) -> Self {
        Self::new(Effect::DelayReply(delay))
    }

    /// Cuts the connection half-way through the request's body, or else the reply's.
    pub fn cut_mid_body() -> Self {
        Self::new(Effect::Cut)
    }

    /// Lets the request take effect, and hangs up without a reply.
    pub fn lost_reply() -> Self {
        Self::new(Effect::LoseReply)
    }

    /// Restarts the server, and hangs up on the request.
    pub fn restart() -> Self {
        Self::new(Effect::Restart)
    }

    /// Applies only to requests with this method.
    pub fn on(self, method: &str) -> Self {
        Self {
            method: Some(method.to_ascii_uppercase()),
            ..self
        }
    }

    /// Applies only to requests for this path.
    pub fn at(self, path: &str) -> Self {
        Self {
            path: Some(path.trim_matches('/').to_owned()),
            ..self
        }
    }

    /// Lets this many matching requests pass first.
    pub fn after(self, after: usize) -> Self {
        Self { after, ..self }
    }

    /// Applies to this many matching requests.
    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    /// Applies to every matching request until [`Wire::heal`](crate::Wire::heal).
    pub fn always(self) -> Self {
        self.times(usize::MAX)
    }

    /// Adds a header to the answer of [`status`](Self::status).
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    fn new(effect: Effect) -> Self {
        Self {
            effect,
            headers: Vec::new(),
            method: None,
            path: None,
            after: 0,
            times: 1,
        }
    }

    /// Counts a request against `after` and `times`. Returns whether the fault applies to it.
    pub(super) fn count_and_check(&mut self, request: &Request) -> bool {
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

    fn matches(&self, request: &Request) -> bool {
        let method = self.method.as_deref();
        let path = self.path.as_deref();
        method.is_none_or(|method| method == request.method)
            && path.is_none_or(|path| path == request.path.trim_matches('/'))
    }
}
