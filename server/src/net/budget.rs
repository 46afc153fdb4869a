//! Divides the file descriptors of the process among threads and connections. So a request that
//! was let in does not run out of them.

use std::num::NonZeroUsize;

use rustix::process::{Resource, getrlimit};

use crate::error::{Error, Result};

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
