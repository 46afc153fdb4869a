//! The threads that serve connections, and how many of both the process can afford.
//!
//! Each has a runtime of its own, and keeps the connections that it is given. Workers that shared
//! one runtime would also share one poller, and under load they would leave part of a core idle.

use std::io;
use std::num::NonZeroUsize;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::error::{Error, Result};

/// How long requests in flight get to finish when the server stops.
const STOP_GRACE: Duration = Duration::from_secs(3);
/// For the standard streams, the listeners, the root, the state folder and signals.
const FIXED_DESCRIPTORS: usize = 20;
/// For a runtime's poller, and what wakes it.
const DESCRIPTORS_PER_THREAD: usize = 4;
/// A copy or move has folders open at both ends, and the folders of their properties.
const DESCRIPTORS_PER_DISK_THREAD: usize = 8;
/// For the socket, and for an upload's temporary file and its folder.
const DESCRIPTORS_PER_CONNECTION: usize = 3;
/// By default each thread gets at least this many, so that one long copy does not hold up all its
/// other work.
const MIN_DISK_THREADS: usize = 4;
const MAX_DISK_THREADS: usize = 512;
const MAX_SPARE_CONNECTIONS: usize = 64;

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

#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    /// How many threads serve connections.
    pub(crate) threads: usize,
    /// How many threads each of those may have to wait for the disk.
    pub(crate) disk_threads: usize,
    pub(crate) connections: usize,
    /// How many more connections may be open while they have not finished their handshake.
    pub(crate) spare_connections: usize,
}

impl Budget {
    /// `configured_threads` is the operator's choice, if there is one.
    pub(crate) fn of_this_process(configured_threads: Option<NonZeroUsize>) -> Result<Self> {
        let descriptors = match getrlimit(Resource::Nofile).current {
            Some(limit) => usize::try_from(limit).unwrap_or(usize::MAX),
            None => usize::MAX,
        };
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Self::new(descriptors, cores, configured_threads)
    }

    fn new(
        descriptors: usize,
        cores: usize,
        configured_threads: Option<NonZeroUsize>,
    ) -> Result<Self> {
        // A quarter of the descriptors is for work on the disk.
        let total_disk_threads = (descriptors / 4 / DESCRIPTORS_PER_DISK_THREAD).max(1);
        let threads = match configured_threads {
            Some(threads) => threads.get(),
            None => cores.min(total_disk_threads / MIN_DISK_THREADS).max(1),
        };
        // Each thread needs at least one disk thread.
        if threads > total_disk_threads {
            return Err(Error::Invalid(format!(
                "threads = {threads} needs more than the {descriptors} file descriptors that this \
                 process may have; set it to {total_disk_threads} or less, or raise `ulimit -n`"
            )));
        }
        let disk_threads = (total_disk_threads / threads).min(MAX_DISK_THREADS);
        let spare_connections = (descriptors / 16).clamp(1, MAX_SPARE_CONNECTIONS);
        let per_thread = DESCRIPTORS_PER_THREAD + disk_threads * DESCRIPTORS_PER_DISK_THREAD;
        let reserved = FIXED_DESCRIPTORS + spare_connections + threads * per_thread;
        let available = descriptors.saturating_sub(reserved);
        Ok(Self {
            threads,
            disk_threads,
            connections: (available / DESCRIPTORS_PER_CONNECTION).max(1),
            spare_connections,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_that_is_allowed_at_once_fits() {
        for descriptors in [64, 100, 256, 1024, 65_536] {
            for cores in [1, 2, 13, 256] {
                let budget = Budget::new(descriptors, cores, None).unwrap();
                let for_threads = budget.threads * (4 + budget.disk_threads * 8);
                let for_connections = budget.connections * 3 + budget.spare_connections;
                assert!(20 + for_threads + for_connections <= descriptors);
                assert!(budget.disk_threads >= 1);
                assert!(budget.connections >= 5);
            }
        }
        assert_eq!(Budget::new(1024, 64, None).unwrap().disk_threads, 4);
        assert_eq!(Budget::new(65_536, 13, None).unwrap().threads, 13);
    }
}
