//! The one SSH connection to a host. It is opened when it is needed, and again if it drops.

use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};
use russh::client::Handle;
use tokio::sync::Mutex;

use super::login::Login;
use super::session::Session;
use super::socket::Socket;
use super::trust::{ClientHandler, Trust};
use super::{explain, handshake};
use crate::remote::content::Sink;
use crate::remote::error::{Error, Result};
use crate::remote::path::RemotePath;
use crate::remote::retry::{Timeouts, with_retries};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// OpenSSH penalizes a client whose logins fail more often than once in five seconds.
const MAX_PAUSE: Duration = Duration::from_secs(6);

/// One host: how to verify it, and how to log in to it.
pub(crate) struct Hop {
    pub(crate) trust: Arc<Trust>,
    pub(crate) login: Login,
    /// `None` for a host on a network.
    pub(crate) socket: Option<Socket>,
}

pub(crate) struct Connection {
    target: Hop,
    jump: Option<Hop>,
    /// What to run in place of the host's SFTP subsystem.
    command: Option<String>,
    wait_for_host: Option<Duration>,
    timeouts: Timeouts,
    last_attempt: Mutex<Option<Attempt>>,
}

/// An attempt to open a session.
struct Attempt {
    outcome: Result<Arc<Session>>,
    ended_at: Instant,
}

impl Connection {
    pub(crate) fn new(
        target: Hop,
        jump: Option<Hop>,
        command: Option<String>,
        wait_for_host: Option<Duration>,
        timeouts: Timeouts,
    ) -> Self {
        Self {
            target,
            jump,
            command,
            wait_for_host,
            timeouts,
            last_attempt: Mutex::new(None),
        }
    }

    /// Does `work` on a live session. If the session breaks, does it again on a new one.
    pub(super) async fn with_session<T, F: Future<Output = Result<T>>>(
        &self,
        work: impl Fn(Arc<Session>) -> F,
    ) -> Result<T> {
        let attempt = || async {
            let session = self.session().await?;
            let work_with_permit = async {
                let _permit = session.open_handles.acquire().await;
                work(Arc::clone(&session)).await
            };
            let outcome = session.with_idle_timeout(work_with_permit).await;
            if outcome.as_ref().is_err_and(|error| error.is_temporary()) {
                session.mark_broken();
            }
            outcome
        };
        with_retries(self.timeouts.max_retries, attempt).await
    }

    /// Returns false if there is no such file.
    pub(super) async fn download(&self, path: &RemotePath, sink: &mut dyn Sink) -> Result<bool> {
        // The mutex lets one attempt after another borrow the sink.
        let sink = &Mutex::new(sink);
        self.with_session(|session| async move { session.download(path, *sink.lock().await).await })
            .await
    }

    pub(super) async fn session(&self) -> Result<Arc<Session>> {
        let requested_at = Instant::now();
        let mut last_attempt = self.last_attempt.lock().await;
        if let Some(attempt) = &*last_attempt {
            match &attempt.outcome {
                Ok(session) if session.is_alive() => return Ok(Arc::clone(session)),
                // Every caller that waited for an attempt shares its failure.
                Err(error) if attempt.ended_at >= requested_at => return Err(error.clone()),
                // A refusal is final. Otherwise 50 resources would try a wrong password 50 times.
                Err(error) if !error.is_temporary() => return Err(error.clone()),
                _ => {}
            }
        }
        let opened = wait_for_host(self.wait_for_host, || Box::pin(self.open()));
        let outcome = opened.await.map(Arc::new);
        *last_attempt = Some(Attempt {
            outcome: outcome.clone(),
            ended_at: Instant::now(),
        });
        outcome
    }

    async fn open(&self) -> Result<Session> {
        let jump = match &self.jump {
            Some(jump) => Some(self.log_in(jump, None).await?),
            None => None,
        };
        let target = self.log_in(&self.target, jump.as_ref()).await?;
        let command = self.command.as_deref();
        self.within_idle_timeout(Session::start(target, jump, command, self.timeouts.idle))
            .await
    }

    async fn log_in(
        &self,
        hop: &Hop,
        jump: Option<&Handle<ClientHandler>>,
    ) -> Result<Handle<ClientHandler>> {
        let mut ssh =
            handshake::connect(&hop.trust, hop.socket.as_ref(), jump, self.timeouts).await?;
        self.within_idle_timeout(hop.login.authenticate(&mut ssh, &hop.trust.host))
            .await?;
        Ok(ssh)
    }

    async fn within_idle_timeout<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(self.timeouts.idle, work)
            .await
            .unwrap_or_else(|_| Err(explain::idle_timeout()))
    }
}

/// Repeats `open` for up to `limit`. A rejected host key always ends the wait.
async fn wait_for_host<T, F: Future<Output = Result<T>>>(
    limit: Option<Duration>,
    open: impl Fn() -> F,
) -> Result<T> {
    let start = Instant::now();
    let may_be_starting = |error: &Error| error.is_temporary() || error.is_refused_login();
    let pauses = ExponentialBuilder::new()
        .with_min_delay(FIRST_PAUSE)
        .with_max_delay(MAX_PAUSE)
        .without_max_times();
    let opened = open
        .retry(pauses)
        .when(may_be_starting)
        .adjust(|_, pause| Some(pause?.min(limit?.checked_sub(start.elapsed())?)));
    opened.await.map_err(|mut error| match limit {
        _ if !may_be_starting(&error) => error,
        None => {
            error.advice += " If the machine is still starting, set wait_for_host.";
            error
        }
        Some(limit) => {
            let limit = humantime::format_duration(limit);
            let cause = format!("{error}, still after the {limit} of wait_for_host");
            Error::new(cause, error.advice)
        }
    })
}
