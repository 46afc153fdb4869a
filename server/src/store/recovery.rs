//! Clears up after a crash, and leaves the work of running servers alone.
//!
//! Several servers may share a root. Each holds a shared `flock` on a folder while it has unfinished work there.
//! The system drops that lock when the process dies, so what lies in an unlocked folder is nobody's.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::fs::FlockOperation;
use rustix::io::Errno;

use super::properties::SIDECARS;
use super::remove::erase;
use super::walk::{Member, Step, Walk};
use super::{ASIDE, Store, is_temporary, members, stat, subfolder};

/// A sweep locks a folder for an instant. Another program may do so for long, and then no sweep can.
const LOCK_TRIES: u32 = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(2);

/// Keeps sweeps out of `folder` until this descriptor is closed.
pub(super) fn work_in(folder: impl AsFd) {
    for _ in 0..LOCK_TRIES {
        if rustix::fs::flock(&folder, FlockOperation::NonBlockingLockShared)
            != Err(Errno::WOULDBLOCK)
        {
            return;
        }
        std::thread::sleep(LOCK_PAUSE);
    }
}

impl Store {
    /// Finishes or undoes each change that a crash cut short, and removes its temporary files.
    pub(crate) fn sweep(&self) -> io::Result<()> {
        let mut walk = Walk::inside(&self.root)?;
        let mut outcome = self.recover(walk.folder(), walk.members());
        while let Some(step) = walk.next()? {
            if let Step::Member {
                name,
                may_be_folder: true,
            } = step
                && !is_temporary(&name)
                && walk.enter(&name).unwrap_or(false)
            {
                outcome = outcome.and(self.recover(walk.folder(), walk.members()));
            }
        }
        outcome
    }

    /// `listed` was read before this call. So if the folder is unlocked now, no temporary name in it is in use.
    fn recover(&self, folder: &OwnedFd, listed: &[Member]) -> io::Result<()> {
        let names = || listed.iter().map(|(name, _)| name.as_slice());
        let has_properties = names().any(|name| name == SIDECARS);
        if !has_properties && !names().any(is_temporary) {
            return Ok(());
        }
        let lock = subfolder(folder, b".")?;
        if rustix::fs::flock(&lock, FlockOperation::NonBlockingLockExclusive)
            == Err(Errno::WOULDBLOCK)
        {
            return Ok(());
        }
        for aside in names().filter(|name| name.starts_with(ASIDE.as_bytes())) {
            self.put_back(folder, aside)?;
        }
        let mut outcome = if has_properties {
            self.settle_all_properties(folder)
        } else {
            Ok(())
        };
        drop(lock);

        for name in names().filter(|name| is_temporary(name)) {
            outcome = outcome.and(erase(folder, name));
        }
        outcome
    }

    /// Gives what was set aside its name again, unless its successor has arrived.
    pub(super) fn put_back(&self, folder: &OwnedFd, aside: &[u8]) -> io::Result<()> {
        let Some(aside) = super::present(subfolder(folder, aside))? else {
            return Ok(());
        };
        for (name, _) in members(&aside)? {
            if stat(folder, &name)?.is_none() {
                rustix::fs::renameat(&aside, &name, folder, &name)?;
                self.sync_folder(folder)?;
            }
        }
        Ok(())
    }
}
