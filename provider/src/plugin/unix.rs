//! The plugin's socket and its end, on Linux and macOS.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};

/// A socket's path may have 104 bytes. This leaves room for our directory and the socket's name.
const MAX_TMPDIR_LENGTH: usize = 70;

pub(super) struct Listener {
    pub(super) socket: UnixListener,
    /// As the handshake spells it.
    pub(super) address: String,
    _directory: TempDir,
}

impl Listener {
    /// Only this user can enter the socket's directory, so TLS is optional.
    pub(super) async fn bind(_has_tls: bool) -> Result<Self> {
        let directory = tempfile::Builder::new()
            .prefix("remotefs-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(short_temp_dir())
            .context("cannot make a folder for the socket")?;
        let path = directory.path().join("socket");
        Ok(Self {
            socket: UnixListener::bind(&path).context("cannot listen on a socket")?,
            address: format!("unix|{}", path.display()),
            _directory: directory,
        })
    }
}

/// Returns a future that is ready when the process must end.
pub(super) fn watch_for_end() -> io::Result<impl Future<Output = ()>> {
    // Ctrl-C reaches the whole process group. We must survive it, because the CLI then calls
    // StopProvider and waits for our answers.
    let _ignored = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let parent = parent_id();
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
            () = wait_for_exit_of(parent) => {}
        }
    })
}

/// A CLI that is killed cannot tell us to stop. Without this, we would hold its secrets for ever.
async fn wait_for_exit_of(parent: u32) {
    while parent_id() == parent {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn short_temp_dir() -> PathBuf {
    let directory = std::env::temp_dir();
    if directory.as_os_str().len() <= MAX_TMPDIR_LENGTH {
        directory
    } else {
        PathBuf::from("/tmp")
    }
}
