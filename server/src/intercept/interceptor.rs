//! The faults and the record, as the server's threads and a test share them.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, header};
use parking_lot::{Condvar, Mutex};
use percent_encoding::percent_decode_str;
use serde::{Serialize, Serializer};
use tokio::sync::{RwLock, RwLockWriteGuard};
use tokio_util::sync::CancellationToken;

use super::fault::{Effect, Fault};

const REDACTED: &str = "redacted";

/// Records a server's requests, and injects faults into them. Clones share both, and they outlast
/// the server. See [`Builder::intercept`](crate::Builder::intercept).
#[derive(Clone)]
pub struct Interceptor {
    state: Arc<Mutex<State>>,
    fault_signal: Arc<Condvar>,
    /// Each request holds a share of it, so that a reset can wait until all have ended.
    under_way: Arc<RwLock<()>>,
}

#[derive(Default)]
struct State {
    requests: VecDeque<RecordedRequest>,
    most_requests: usize,
    /// The number of the first entry of `requests`. Numbers are never used again.
    first_number: usize,
    /// How many entries have made room for newer ones since the last reset.
    dropped: usize,
    faults: Vec<Fault>,
    /// Whether any fault has taken effect since the last one was added.
    fault_took_effect: bool,
    next_reset: CancellationToken,
    on_restart: Option<Arc<dyn Fn() + Send + Sync>>,
}

impl Interceptor {
    /// The record keeps the last `most_requests` entries.
    pub fn new(most_requests: usize) -> Self {
        let state = State {
            most_requests,
            ..State::default()
        };
        Self {
            state: Arc::new(Mutex::new(state)),
            fault_signal: Arc::default(),
            under_way: Arc::default(),
        }
    }

    /// If several faults match a request, the one that was added first applies.
    pub fn add_fault(&self, fault: Fault) {
        let mut state = self.state.lock();
        state.faults.retain(|fault| fault.times > 0);
        state.faults.push(fault);
        state.fault_took_effect = false;
    }

    /// Sets what [`Fault::restart`] calls, on one of the server's own threads.
    pub fn on_restart(&self, restart: impl Fn() + Send + Sync + 'static) {
        self.state.lock().on_restart = Some(Arc::new(restart));
    }

    pub fn clear_requests(&self) {
        let mut state = self.state.lock();
        state.first_number += state.requests.len();
        state.requests.clear();
        state.dropped = 0;
    }

    pub fn clear_faults(&self) {
        self.state.lock().faults.clear();
    }

    /// Returns whether a fault has taken effect since the last one was added, before the timeout.
    pub fn wait_for_fault(&self, timeout: Duration) -> bool {
        let mut state = self.state.lock();
        self.fault_signal
            .wait_while_for(&mut state, |state| !state.fault_took_effect, timeout);
        state.fault_took_effect
    }

    /// The record, oldest first, and how many older entries were dropped from it.
    pub fn requests(&self) -> (Vec<RecordedRequest>, usize) {
        let state = self.state.lock();
        (state.requests.clone().into(), state.dropped)
    }

    /// Ends all requests, and removes the faults and the record. No request begins until the
    /// result is dropped.
    pub(crate) async fn reset(&self) -> RwLockWriteGuard<'_, ()> {
        self.state.lock().next_reset.cancel();
        let paused = self.under_way.write().await;
        self.state.lock().next_reset = CancellationToken::new();
        self.clear_faults();
        self.clear_requests();
        paused
    }

    pub(crate) fn restart(&self) {
        let restart = self.state.lock().on_restart.clone();
        restart.inspect(|restart| restart());
    }

    /// Runs a request. `None` if a reset has ended it.
    pub(crate) async fn until_reset<T>(&self, request: impl Future<Output = T>) -> Option<T> {
        let _under_way = self.under_way.read().await;
        let reset = self.state.lock().next_reset.clone();
        reset.run_until_cancelled_owned(request).await
    }

    /// Records a request. Returns its number, and the effect that applies to it.
    pub(crate) fn begin(
        &self,
        mut request: RecordedRequest,
        may_get_fault: bool,
    ) -> (usize, Option<Effect>) {
        let mut state = self.state.lock();
        let mut faults = state.faults.iter_mut();
        let effect = faults.find_map(|fault| {
            let applies = may_get_fault && fault.count_and_check(&request.method, &request.path);
            applies.then(|| fault.effect.clone())
        });
        request.fault = effect.as_ref().map(Effect::name);
        (state.push(request), effect)
    }

    /// Does nothing if the entry is gone.
    pub(crate) fn update(&self, number: usize, edit: impl FnOnce(&mut RecordedRequest)) {
        let mut state = self.state.lock();
        let index = number.checked_sub(state.first_number);
        if let Some(request) = index.and_then(|index| state.requests.get_mut(index)) {
            edit(request);
        }
    }

    pub(crate) fn refuse_handshake(&self, caller: Option<String>, reason: String) {
        self.state.lock().push(RecordedRequest {
            caller,
            refused: Some(reason),
            ..RecordedRequest::default()
        });
    }

    /// Tells a waiting test that a fault has taken effect.
    pub(crate) fn signal_fault(&self) {
        self.state.lock().fault_took_effect = true;
        self.fault_signal.notify_all();
    }
}

impl State {
    fn push(&mut self, request: RecordedRequest) -> usize {
        let number = self.first_number + self.requests.len();
        self.requests.push_back(request);
        if self.requests.len() > self.most_requests {
            self.requests.pop_front();
            self.first_number += 1;
            self.dropped += 1;
            if self.dropped == 1 {
                tracing::warn!("the record of requests is full, so its oldest entries are dropped");
            }
        }
        number
    }
}

impl fmt::Debug for Interceptor {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Interceptor").finish_non_exhaustive()
    }
}

/// A request that reached the server, or a handshake that it refused. The body is not kept.
///
/// As JSON it holds no password and no token.
#[derive(Clone, Default, Serialize)]
#[non_exhaustive]
pub struct RecordedRequest {
    /// Such as `cert:alice`.
    pub caller: Option<String>,
    /// Empty for a refused handshake.
    pub method: String,
    /// Without percent-encoding.
    pub path: String,
    pub query: Option<String>,
    #[serde(serialize_with = "without_credentials")]
    pub headers: HeaderMap,
    pub body_size: u64,
    /// In hex. `None` until the request has ended.
    pub body_sha256: Option<String>,
    /// The status of the reply, even if that never reached the client.
    pub status: Option<u16>,
    /// The name of the effect that it got.
    pub fault: Option<&'static str>,
    /// Why the handshake was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
}

impl RecordedRequest {
    pub(crate) fn of(head: &Parts, caller: Option<String>) -> Self {
        Self {
            caller,
            method: head.method.to_string(),
            path: percent_decode_str(head.uri.path())
                .decode_utf8_lossy()
                .into_owned(),
            query: head.uri.query().map(without_token),
            headers: head.headers.clone(),
            ..Self::default()
        }
    }
}

fn without_token(query: &str) -> String {
    let hide = |pair: &str| match pair.split_once('=') {
        Some(("token", _)) => format!("token={REDACTED}"),
        _ => pair.to_owned(),
    };
    query.split('&').map(hide).collect::<Vec<_>>().join("&")
}

/// A header that came several times has its values joined by commas.
fn without_credentials<S: Serializer>(headers: &HeaderMap, out: S) -> Result<S::Ok, S::Error> {
    let mut texts = BTreeMap::new();
    for name in headers.keys() {
        let values = headers.get_all(name).iter();
        let values: Vec<_> = values
            .map(|value| String::from_utf8_lossy(value.as_bytes()))
            .collect();
        let is_secret = [header::AUTHORIZATION, header::PROXY_AUTHORIZATION].contains(name);
        let text = if is_secret {
            REDACTED.to_owned()
        } else {
            values.join(", ")
        };
        texts.insert(name.as_str(), text);
    }
    texts.serialize(out)
}
