//! The requests and faults that the proxy's thread and the test share.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::fault::Fault;
use crate::request::Request;

#[derive(Default)]
pub(crate) struct Traffic {
    state: Mutex<State>,
    fault_signal: Condvar,
}

#[derive(Default)]
struct State {
    requests: Vec<Request>,
    faults: Vec<Fault>,
    /// Whether any fault has taken effect since the last one was added.
    fault_took_effect: bool,
}

impl Traffic {
    pub(crate) fn request_count(&self) -> usize {
        self.state.lock().requests.len()
    }

    pub(crate) fn requests_from(&self, index: usize) -> Vec<Request> {
        self.state.lock().requests[index..].to_vec()
    }

    /// Records a request. Returns its index, and the fault that applies to it.
    pub(super) fn record_request(&self, mut request: Request) -> (usize, Option<Fault>) {
        let mut state = self.state.lock();
        let mut applied = None;
        for fault in &mut state.faults {
            if fault.count_and_check(&request) {
                applied = Some(fault.clone());
                break;
            }
        }
        request.faulted = applied.is_some();
        state.requests.push(request);
        (state.requests.len() - 1, applied)
    }

    pub(super) fn record_status(&self, index: usize, status: http::StatusCode) {
        self.state.lock().requests[index].status = Some(status.as_u16());
    }

    pub(super) fn add_fault(&self, fault: Fault) {
        let mut state = self.state.lock();
        state.faults.push(fault);
        state.fault_took_effect = false;
    }

    pub(super) fn clear_faults(&self) {
        self.state.lock().faults.clear();
    }

    /// Tells a waiting test that a fault has taken effect.
    pub(super) fn signal_fault(&self) {
        self.state.lock().fault_took_effect = true;
        self.fault_signal.notify_all();
    }

    /// Returns whether a fault took effect before the timeout.
    pub(super) fn wait_for_fault(&self, timeout: Duration) -> bool {
        let mut state = self.state.lock();
        self.fault_signal
            .wait_while_for(&mut state, |state| !state.fault_took_effect, timeout);
        state.fault_took_effect
    }
}
