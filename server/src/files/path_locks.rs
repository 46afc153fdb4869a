use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use crate::store::StorePath;

/// Makes "check the preconditions, then change" one step, without holding up changes elsewhere.
#[derive(Default)]
pub(crate) struct Claims(Arc<Board>);

/// The sole right to change some paths and all below them, until it is dropped.
pub(crate) struct Claim {
    board: Arc<Board>,
    paths: Vec<StorePath>,
}

#[derive(Default)]
struct Board {
    held: Mutex<Vec<StorePath>>,
    released: Notify,
}

impl Claims {
    /// Waits until no claim overlaps any of `paths`, and takes them all at once, so that none deadlock.
    pub(crate) async fn claim(&self, paths: Vec<StorePath>) -> Claim {
        loop {
            let released = self.0.released.notified();
            {
                let mut held = self.0.held();
                if !held
                    .iter()
                    .any(|held| paths.iter().any(|path| path.overlaps(held)))
                {
                    held.extend(paths.iter().cloned());
                    return Claim {
                        board: Arc::clone(&self.0),
                        paths,
                    };
                }
            }
            released.await;
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.board.held().retain(|held| !self.paths.contains(held));
        self.board.released.notify_waiters();
    }
}

impl Board {
    fn held(&self) -> MutexGuard<'_, Vec<StorePath>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
