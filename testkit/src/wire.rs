//! The handle through which a test injects faults, and sees requests.

use std::time::Duration;

use davkeep::intercept::{Fault, Interceptor};

use crate::error::{Error, Result};
use crate::outcome::Request;

const FAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// Records the provider's requests, and injects faults into them. See
/// [`Builder::intercept`](crate::Builder::intercept).
///
/// Both happen inside the server, so each caller keeps its identity and its rights.
pub struct Wire {
    pub(crate) interceptor: Interceptor,
}

impl Wire {
    /// Adds a fault. If several match a request, the one that was added first applies.
    pub fn inject(&self, fault: Fault) -> &Self {
        self.interceptor.add_fault(fault);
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
