//! The handle through which a test controls the proxy.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::oneshot;

use super::fault::Fault;
use super::proxy::Proxy;
use super::traffic::Traffic;
use crate::error::{Error, Result};
use crate::instance::Instance;
use crate::request::Request;

const FAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// Records the provider's requests, and injects faults into them. See
/// [`Builder::intercept`](crate::Builder::intercept).
///
/// It terminates TLS with the server's own certificate, accepts only clients of `admin`'s CA, and
/// connects to the server as `admin`.
pub struct Wire {
    pub(crate) address: SocketAddr,
    traffic: Arc<Traffic>,
    /// Dropping the sender stops the thread.
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Wire {
    pub(crate) fn start(server: Arc<Instance>, state: &Path) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let traffic = Arc::new(Traffic::default());
        let proxy =
            Proxy::new(server, state, Arc::clone(&traffic)).map_err(std::io::Error::other)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::spawn(move || {
            runtime.spawn(Arc::new(proxy).accept(listener));
            let _ = runtime.block_on(stopped);
        });
        Ok(Self {
            address,
            traffic,
            running: Some((stop, thread)),
        })
    }

    pub(crate) fn traffic(&self) -> Arc<Traffic> {
        Arc::clone(&self.traffic)
    }

    /// Adds a fault. If several match a request, the one that was added first applies.
    pub fn inject(&self, fault: Fault) -> &Self {
        self.traffic.add_fault(fault);
        self
    }

    /// Removes all faults.
    pub fn heal(&self) {
        self.traffic.clear_faults();
    }

    /// Waits until a fault has taken effect since the last [`inject`](Self::inject). That is the
    /// moment to interrupt a command.
    pub fn wait_for_fault(&self) -> Result {
        if self.traffic.wait_for_fault(FAULT_TIMEOUT) {
            return Ok(());
        }
        Err(Error::Missing(format!(
            "no request met the fault; these arrived: {:?}",
            self.requests()
        )))
    }

    /// Every request so far.
    pub fn requests(&self) -> Vec<Request> {
        self.traffic.requests_from(0)
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
