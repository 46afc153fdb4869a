use std::fmt;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::oneshot;

use super::Fault;
use super::proxy::Proxy;
use crate::server::Instance;
use crate::{Error, Result};

const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Records the provider's requests, and injects faults into them. See [`Builder::intercept`](crate::Builder::intercept).
///
/// It ends TLS with the server's own certificate, admits only `admin`'s CA, and speaks to the server as `admin`.
pub struct Wire {
    pub(crate) address: SocketAddr,
    log: Log,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// A request that reached the wire. Its body is not kept.
#[derive(Clone)]
#[non_exhaustive]
pub struct Request {
    pub method: String,
    /// Without percent-encoding.
    pub path: String,
    /// The status of the reply, once there is one, even if it never reached the client.
    pub status: Option<u16>,
    /// Whether a fault struck it.
    pub faulted: bool,
    headers: http::HeaderMap,
}

#[derive(Clone, Default)]
pub(crate) struct Log(Arc<(Mutex<Traffic>, Condvar)>);

#[derive(Default)]
struct Traffic {
    requests: Vec<Request>,
    faults: Vec<Fault>,
    /// Faults that have taken hold since the last one was injected.
    strikes: usize,
}

impl Wire {
    pub(crate) fn start(server: Arc<Instance>, state: &Path) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let (address, log) = (listener.local_addr()?, Log::default());
        let proxy = Proxy::new(server, state, log.clone()).map_err(std::io::Error::other)?;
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
            log,
            running: Some((stop, thread)),
        })
    }

    pub(crate) fn log(&self) -> Log {
        self.log.clone()
    }

    /// Arms a fault. Where several match a request, the earliest strikes.
    pub fn inject(&self, fault: Fault) -> &Self {
        let mut traffic = self.log.traffic();
        traffic.faults.push(fault);
        traffic.strikes = 0;
        self
    }

    /// Disarms all faults.
    pub fn heal(&self) {
        self.log.traffic().faults.clear();
    }

    /// Waits until a fault has taken hold since the last [`inject`](Self::inject): the moment to interrupt a command.
    pub fn wait_for_fault(&self) -> Result {
        let waited = self
            .log
            .0
            .1
            .wait_timeout_while(self.log.traffic(), LONGEST_WAIT, |traffic| {
                traffic.strikes == 0
            });
        let (traffic, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if traffic.strikes > 0 {
            return Ok(());
        }
        Err(Error::Missing(format!(
            "no request met the fault; these arrived: {:?}",
            traffic.requests
        )))
    }

    /// Every request so far.
    pub fn requests(&self) -> Vec<Request> {
        self.log.since(0)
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

impl Request {
    /// A header's value.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// Headers are left out, since they may hold a password.
impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let status = self
            .status
            .map_or("no reply".to_owned(), |status| status.to_string());
        write!(
            out,
            "{} {} -> {status}{}",
            self.method,
            self.path,
            if self.faulted { " (fault)" } else { "" }
        )
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl Log {
    pub(crate) fn since(&self, earlier: usize) -> Vec<Request> {
        self.traffic().requests[earlier..].to_vec()
    }

    /// Records a request. Returns its number, and the fault that strikes it.
    pub(super) fn arrive(&self, head: &http::request::Parts) -> (usize, Option<Fault>) {
        let path = percent_encoding::percent_decode_str(head.uri.path())
            .decode_utf8_lossy()
            .into_owned();
        let request = Request {
            method: head.method.to_string(),
            path,
            status: None,
            faulted: false,
            headers: head.headers.clone(),
        };
        let mut traffic = self.traffic();
        let fault = traffic
            .faults
            .iter_mut()
            .find_map(|fault| fault.strikes(&request).then(|| fault.clone()));
        traffic.requests.push(Request {
            faulted: fault.is_some(),
            ..request
        });
        (traffic.requests.len() - 1, fault)
    }

    pub(super) fn answer(&self, number: usize, status: http::StatusCode) {
        self.traffic().requests[number].status = Some(status.as_u16());
    }

    pub(super) fn strike(&self) {
        self.traffic().strikes += 1;
        self.0.1.notify_all();
    }

    fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
