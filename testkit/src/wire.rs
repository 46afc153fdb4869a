//! The handle through which a test injects faults, and sees requests.

use std::sync::Arc;
use std::time::Duration;

use davkeep::intercept::{self, Cut, Effect, Interceptor};

use crate::error::{Error, Result};
use crate::instance::Instance;
use crate::outcome::Request;

const FAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// Records the provider's requests, and injects faults into them. See
/// [`Builder::intercept`](crate::Builder::intercept).
///
/// Both happen inside the server, so each caller keeps its identity and its rights.
pub struct Wire {
    pub(crate) interceptor: Interceptor,
    pub(crate) server: Arc<Instance>,
}

impl Wire {
    /// Adds a fault. If several match a request, the one that was added first applies.
    pub fn inject(&self, fault: Fault) -> &Self {
        self.interceptor.add_fault(fault.for_server(&self.server));
        self
    }

    /// Removes all faults.
    pub fn heal(&self) {
        self.interceptor.clear_faults();
    }

    /// Waits until a fault has taken effect since the last [`inject`](Self::inject). That is the
    /// moment to interrupt a command.
    pub fn wait_for_fault(&self) -> Result {
        if self.interceptor.wait_for_fault(FAULT_TIMEOUT) {
            return Ok(());
        }
        Err(Error::Missing(format!(
            "no request met the fault; these arrived: {:?}",
            self.requests()
        )))
    }

    /// Every request so far.
    pub fn requests(&self) -> Vec<Request> {
        Request::all(&self.interceptor)
    }
}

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
    kind: FaultKind,
    headers: Vec<(String, String)>,
    method: Option<String>,
    path: Option<String>,
    after: usize,
    times: usize,
}

#[derive(Clone, Debug)]
enum FaultKind {
    Effect(Effect),
    /// Its effect needs the server, which is known only when the fault is injected.
    Restart,
}

impl Fault {
    /// Answers with this status. The request is not carried out.
    pub fn status(status: u16) -> Self {
        Self::new(Effect::Status(status, Vec::new()))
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

    /// Lets the request take effect, and hangs up without a reply.
    pub fn lost_reply() -> Self {
        Self::new(Effect::LoseReply)
    }

    /// Restarts the server, and hangs up on the request.
    pub fn restart() -> Self {
        Self {
            kind: FaultKind::Restart,
            ..Self::lost_reply()
        }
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
            kind: FaultKind::Effect(effect),
            headers: Vec::new(),
            method: None,
            path: None,
            after: 0,
            times: 1,
        }
    }

    fn for_server(self, server: &Arc<Instance>) -> intercept::Fault {
        let mut fault = intercept::Fault::new(match self.kind {
            FaultKind::Effect(Effect::Status(status, _)) => Effect::Status(status, self.headers),
            FaultKind::Effect(effect) => effect,
            FaultKind::Restart => {
                let server = Arc::downgrade(server);
                Effect::HangUp(Arc::new(move || Instance::restart_in_background(&server)))
            }
        });
        fault.method = self.method;
        fault.path = self.path;
        fault.after = self.after;
        fault.times = self.times;
        fault
    }
}
