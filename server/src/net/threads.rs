//! The threads that serve connections.
//!
//! Each has a runtime of its own, and keeps the connections that it is given. Workers that shared
//! one runtime would also share one poller, and under load they would leave part of a core idle.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::budget::Budget;
use crate::error::{Error, Result};

/// How long requests in flight get to finish when the server stops.
const STOP_GRACE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) struct Threads {
    /// There is always at least one.
    runtimes: Arc<[Handle]>,
    tasks: TaskTracker,
}

impl Threads {
    /// Starts the runtimes, and calls `spawn_tasks` inside the first one.
    ///
    /// One more thread owns the runtimes, so that a caller may start and drop a server inside a
    /// runtime of its own. That thread is returned. It ends soon after `stop` is cancelled.
    pub(crate) fn start(
        budget: Budget,
        stop: CancellationToken,
        spawn_tasks: impl FnOnce(&Self, CancellationToken) -> io::Result<()> + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let (error_sender, error_receiver) = mpsc::channel();
        let own_runtimes = move || {
            let tasks = TaskTracker::new();
            let started = build_runtimes(budget).and_then(|runtimes| {
                let threads = Self::new(&runtimes, tasks.clone());
                runtimes[0].block_on(async { spawn_tasks(&threads, stop.clone()) })?;
                Ok(runtimes)
            });
            match started {
                Ok(runtimes) => {
                    // Closing the channel without an error tells the caller that all went well.
                    drop(error_sender);
                    runtimes[0].block_on(wait_for_stop(stop, tasks));
                }
                Err(error) => {
                    let _ = error_sender.send(error);
                }
            }
        };
        let owner = thread::Builder::new()
            .name("davkeep".to_owned())
            .spawn(own_runtimes)
            .map_err(Error::Threads)?;
        match error_receiver.recv() {
            Ok(error) => Err(Error::Threads(error)),
            Err(mpsc::RecvError) => Ok(owner),
        }
    }

    /// Runs `task` on the caller's runtime. A server that stops waits for it.
    pub(crate) fn spawn_here(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Runs `task` on the thread that has the fewest tasks. A server that stops waits for it.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let least_busy = self
            .runtimes
            .iter()
            .min_by_key(|runtime| runtime.metrics().num_alive_tasks())
            .unwrap_or(&self.runtimes[0]);
        self.tasks.spawn_on(task, least_busy);
    }

    fn new(runtimes: &[Runtime], tasks: TaskTracker) -> Self {
        let runtimes = runtimes.iter().map(Runtime::handle).cloned().collect();
        Self { runtimes, tasks }
    }
}

fn build_runtimes(budget: Budget) -> io::Result<Vec<Runtime>> {
    let mut builder = Builder::new_multi_thread();
    builder
        .worker_threads(1)
        .max_blocking_threads(budget.disk_threads)
        .enable_all()
        .thread_name("davkeep");
    (0..budget.threads).map(|_| builder.build()).collect()
}

async fn wait_for_stop(stop: CancellationToken, tasks: TaskTracker) {
    stop.cancelled().await;
    tasks.close();
    let _ = tokio::time::timeout(STOP_GRACE, tasks.wait()).await;
}
