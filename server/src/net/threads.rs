//! The threads that serve. Each has a runtime of its own, and keeps the connections that it is given: workers that
//! share one runtime also share one poller, and under load they leave part of a core idle.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::net::budget::Budget;
use crate::{Error, Result};

/// How long requests in flight get to finish when the server stops.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) struct Threads {
    /// Never none.
    runtimes: Arc<[Handle]>,
    tasks: TaskTracker,
}

impl Threads {
    /// Calls `begin` inside a runtime. One more thread owns the runtimes, so that a caller may start and drop us inside
    /// its own. That thread ends soon after `stop`.
    pub(crate) fn start(
        budget: Budget,
        stop: CancellationToken,
        begin: impl FnOnce(&Self, CancellationToken) -> io::Result<()> + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let (report, began) = mpsc::channel();
        let run = move || {
            let tasks = TaskTracker::new();
            let started = runtimes(budget).and_then(|runtimes| {
                let threads = Self {
                    runtimes: runtimes.iter().map(|it| it.handle().clone()).collect(),
                    tasks: tasks.clone(),
                };
                runtimes[0]
                    .block_on(async { begin(&threads, stop.clone()) })
                    .map(|()| runtimes)
            });
            let runtimes = match started {
                Ok(runtimes) => runtimes,
                Err(error) => return drop(report.send(error)),
            };
            drop(report);
            runtimes[0].block_on(async {
                stop.cancelled().await;
                tasks.close();
                let _ = tokio::time::timeout(GRACE, tasks.wait()).await;
            });
        };
        let thread = thread::Builder::new()
            .name("davkeep".to_owned())
            .spawn(run)
            .map_err(Error::Threads)?;
        began
            .recv()
            .map_or(Ok(thread), |error| Err(Error::Threads(error)))
    }

    /// Runs `task` on the caller's runtime. A server that stops waits for it.
    pub(crate) fn spawn_here(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Runs `task` on the thread that has the fewest. A server that stops waits for it.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let idlest = self
            .runtimes
            .iter()
            .min_by_key(|runtime| runtime.metrics().num_alive_tasks());
        self.tasks
            .spawn_on(task, idlest.unwrap_or(&self.runtimes[0]));
    }
}

fn runtimes(budget: Budget) -> io::Result<Vec<Runtime>> {
    let mut builder = Builder::new_multi_thread();
    builder
        .worker_threads(1)
        .max_blocking_threads(budget.disk_threads)
        .enable_all()
        .thread_name("davkeep");
    (0..budget.threads).map(|_| builder.build()).collect()
}
