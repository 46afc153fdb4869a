//! Keeps a host from using its old certificate after its new one, which the server would log as a
//! theft.
//!
//! Several processes may share an identity folder, and each may have a request on its way. So each
//! HTTP client holds a shared lock on the `identity.pem` that it was made from. A renewal keeps
//! that file under a second name, and no client connects while the file of that name is locked.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use davkeep_disk::{Error, lock};

/// A process that is stopped or stuck must not hold up the others for longer than this.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// While it exists, this process may still send a request with the certificate in one file.
pub(super) struct Lease {
    file: File,
    replaced: PathBuf,
}

impl Lease {
    pub(super) fn take(pair: &Path) -> Result<Self, Error> {
        let file = File::open(pair).map_err(Error::of("read", pair))?;
        file.lock_shared().map_err(Error::of("lock", pair))?;
        Ok(Self {
            file,
            replaced: replaced_path(pair),
        })
    }

    /// Waits until no process has a lease on the certificate that this one replaced.
    pub(super) async fn wait_for_predecessor(&self) {
        let Ok(replaced) = File::open(&self.replaced) else {
            return;
        };
        let inode = |file: &File| file.metadata().map(|metadata| metadata.ino()).ok();
        if inode(&replaced) == inode(&self.file) {
            return;
        }
        let released = lock::wait(&replaced, "a request with the old certificate");
        let _ = tokio::time::timeout(LONGEST_WAIT, released).await;
    }
}

/// Call it just before `pair` is replaced. A failure risks only a false alarm in the server's log,
/// so it does not stop the renewal.
pub(super) fn begin(pair: &Path) {
    end(pair);
    if let Err(error) = fs::hard_link(pair, replaced_path(pair)) {
        tracing::warn!("{}", Error::of("make a link to", pair)(error));
    }
}

/// Call it when the server has seen the certificate in `pair`.
pub(super) fn end(pair: &Path) {
    let _ = fs::remove_file(replaced_path(pair));
}

fn replaced_path(pair: &Path) -> PathBuf {
    pair.with_added_extension("replaced")
}
