//! Runs a hook or a validation, so that it never outlives the agent.

use std::convert::Infallible;
use std::fs::File;
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use humantime::format_duration;
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group};
use tokio::process::{Child, Command};

/// These are the agent's own.
const HIDDEN_VARIABLES: [&str; 4] = [
    "NOTIFY_SOCKET",
    "REMOTEFS_PASSWORD",
    "REMOTEFS_PRIVATE_KEY",
    "REMOTEFS_PRIVATE_KEY_PASSPHRASE",
];
/// Its input ends when the agent does, even by SIGKILL. It then kills its process group.
const GUARD_SCRIPT: &str = "trap '' TERM INT HUP; read line; kill -9 0";
const REAP_INTERVAL: Duration = Duration::from_millis(250);

/// How many commands are running.
static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// Leads the command's process group. Dropping it kills that group, unless it has been stopped.
struct Guard(Child);

pub(super) fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]);
    command
}

/// `lock` stays held for as long as the command may be running, even if the agent is killed.
///
/// No error shows the command, because it may have a secret in it.
pub(super) async fn run(
    mut command: Command,
    timeout: Duration,
    lock: &File,
) -> Result<ExitStatus> {
    let mut guard = shell(GUARD_SCRIPT);
    guard
        .stdin(Stdio::piped())
        .stdout(lock.try_clone()?)
        .stderr(Stdio::null());
    let mut guard = Guard::new(
        { guard }
            .process_group(0)
            .spawn()
            .context("cannot run /bin/sh")?,
    );
    let group = guard.0.id().context("/bin/sh has ended at once")?;
    let _input = guard.0.stdin.take();

    command
        .stdin(Stdio::null())
        .process_group(group.cast_signed());
    for name in HIDDEN_VARIABLES {
        command.env_remove(name);
    }
    let mut child = command.spawn().context("it cannot be started")?;
    let ended = tokio::time::timeout(timeout, child.wait()).await;
    let status = ended
        .ok()
        .with_context(|| format!("it was killed after {}", format_duration(timeout)))??;
    // What the command has started in the background lives on.
    guard.0.kill().await?;
    Ok(status)
}

/// The first process of a container inherits the children of every hook.
pub(super) async fn reap_orphans() -> Infallible {
    while rustix::process::getpid().is_init() {
        tokio::time::sleep(REAP_INTERVAL).await;
        while RUNNING.load(Ordering::Relaxed) == 0
            && matches!(rustix::process::wait(WaitOptions::NOHANG), Ok(Some(_)))
        {}
    }
    std::future::pending().await
}

impl Guard {
    fn new(child: Child) -> Self {
        RUNNING.fetch_add(1, Ordering::Relaxed);
        Self(child)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, Ordering::Relaxed);
        if let Some(id) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process_group(id, Signal::KILL);
        }
    }
}
