//! Runs a job's command after a change.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

use super::directory::Directory;
use super::job::Job;
use super::record::Record;

/// A hook that hangs would keep every later change from arriving.
const TIMEOUT: Duration = Duration::from_secs(300);
/// These are the agent's own.
const HIDDEN_VARIABLES: [&str; 4] = [
    "NOTIFY_SOCKET",
    "REMOTEFS_PASSWORD",
    "REMOTEFS_PRIVATE_KEY",
    "REMOTEFS_PRIVATE_KEY_PASSPHRASE",
];

/// Dropping it before the hook has ended kills the hook and its children.
struct Running(Child);

/// The hook is due from a change until it has succeeded.
pub(super) async fn run_if_due(job: &Job) -> Result<()> {
    let (Some(command), Ok(directory)) = (&job.hook, Directory::open(job)) else {
        return Ok(());
    };
    let is_due = |record: Record| record.is_hook_due;
    // A record that cannot be read has already failed the pull.
    if !Record::load(&directory).is_ok_and(is_due) {
        return Ok(());
    }
    let attempt = async {
        let _lock = directory.lock().await?;
        let mut record = Record::load(&directory)?;
        if record.is_hook_due {
            run(command).await?;
            tracing::info!("the hook of {} has succeeded", job.local.display());
            record.is_hook_due = false;
            let saved = record.save(&directory, job);
            saved.context("it succeeded, but that cannot be recorded")?;
        }
        anyhow::Ok(())
    };
    // The command is not shown, because it may have a secret in it.
    let outcome = attempt.await;
    outcome.with_context(|| format!("the hook of {} will run again", job.local.display()))
}

async fn run(script: &str) -> Result<()> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]);
    command.stdin(Stdio::null()).process_group(0);
    for name in HIDDEN_VARIABLES {
        command.env_remove(name);
    }
    let mut running = Running(command.spawn().context("cannot run /bin/sh")?);
    let ended = tokio::time::timeout(TIMEOUT, running.0.wait()).await;
    let status = ended.ok().context("it was killed after five minutes")??;
    ensure!(status.success(), "it failed with {status}");
    Ok(())
}

impl Drop for Running {
    fn drop(&mut self) {
        let id = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        if let Some(id) = id {
            let _ = kill_process_group(id, Signal::KILL);
        }
    }
}
