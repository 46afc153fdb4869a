//! How the process's file descriptors are shared out, so that a request which was let in does not run short.

use std::num::NonZeroUsize;

use rustix::process::{Resource, getrlimit};

use crate::{Error, Result};

/// The standard streams, the listeners, the root, the state folder and signals.
const FIXED: usize = 20;
/// A runtime's poller and what wakes it.
const PER_THREAD: usize = 4;
/// One change on disk has folders open at both ends, with their properties.
const PER_DISK_THREAD: usize = 8;
/// The socket, and an upload's temporary file and its folder.
const PER_CONNECTION: usize = 3;
/// By default, so that one long copy does not hold up all other work.
const FEWEST_DISK_THREADS: usize = 4;
const MOST_DISK_THREADS: usize = 512;
const MOST_SPARE: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    /// The threads that serve connections.
    pub(crate) threads: usize,
    /// The threads that wait for the disk, for each of those.
    pub(crate) disk_threads: usize,
    pub(crate) connections: usize,
    /// Connections beyond that limit, which have yet to show who they are.
    pub(crate) spare: usize,
}

impl Budget {
    /// `threads` is the operator's choice, if there is one.
    pub(crate) fn of_this_process(threads: Option<NonZeroUsize>) -> Result<Self> {
        let descriptors = getrlimit(Resource::Nofile)
            .current
            .and_then(|limit| usize::try_from(limit).ok());
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self::new(descriptors.unwrap_or(usize::MAX), cores, threads)
    }

    fn new(descriptors: usize, cores: usize, chosen: Option<NonZeroUsize>) -> Result<Self> {
        // A quarter is for work on the disk.
        let most_threads = (descriptors / 4 / PER_DISK_THREAD).max(1);
        let threads = chosen.map_or(
            cores.min(most_threads / FEWEST_DISK_THREADS).max(1),
            usize::from,
        );
        if threads > most_threads {
            return Err(Error::Invalid(format!(
                "threads = {threads} needs more than the {descriptors} file descriptors that this process may have; \
                 set it to {most_threads} or less, or raise `ulimit -n`"
            )));
        }
        let disk_threads = (most_threads / threads).min(MOST_DISK_THREADS);
        let spare = (descriptors / 16).clamp(1, MOST_SPARE);
        let taken = FIXED + spare + threads * (PER_THREAD + disk_threads * PER_DISK_THREAD);
        let connections = (descriptors.saturating_sub(taken) / PER_CONNECTION).max(1);
        Ok(Self {
            threads,
            disk_threads,
            connections,
            spare,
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
                let Budget {
                    threads,
                    disk_threads,
                    connections,
                    spare,
                } = Budget::new(descriptors, cores, None).unwrap();
                assert!(
                    20 + threads * (4 + disk_threads * 8) + connections * 3 + spare <= descriptors
                );
                assert!(disk_threads >= 1 && connections >= 5);
            }
        }
        assert_eq!(Budget::new(1024, 64, None).unwrap().disk_threads, 4);
        assert_eq!(Budget::new(65_536, 13, None).unwrap().threads, 13);
    }
}
