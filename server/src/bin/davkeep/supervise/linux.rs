//! A process that is killed cannot clean up, so there are two: `run`, and a supervisor below it.
//! Each adopts the command's orphans, and kills them if the other dies. If both are killed, the
//! kernel kills the command.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Result, ensure};
use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::signal::unix::{SignalKind, signal};

use crate::arguments::SuperviseFlags;
use crate::run::{exit_code, report_spawn_failure};
use crate::signals::Signals;

/// Dropping it kills every process below this one.
pub(crate) struct Descendants(());

/// The supervisor has a process group of its own, so it survives a kill of `run`'s whole group.
/// The command is in `run`'s group, so it can use the terminal.
pub(crate) fn command(line: &[OsString]) -> Result<(Command, Descendants)> {
    // In a new PID namespace, the group may lie outside and have no number.
    let group = own_group();
    let mut supervisor = step(line, Some(group));
    if group != 0 {
        supervisor.process_group(0);
    }
    Ok((supervisor, Descendants::adopt()?))
}

pub(crate) fn supervise(flags: &SuperviseFlags) -> Result<ExitCode> {
    let Some(group) = flags.group else {
        signal_at_end_of(flags.parent, Signal::KILL)?;
        let error = Command::new(&flags.command[0])
            .args(&flags.command[1..])
            .exec();
        return Ok(report_spawn_failure(&flags.command[0], &error));
    };
    watch(flags, group)
}

#[tokio::main(flavor = "current_thread")]
async fn watch(flags: &SuperviseFlags, group: i32) -> Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let mut child_ended = signal(SignalKind::child())?;
    let mut parent_ended = signal(SignalKind::user_defined2())?;
    signal_at_end_of(flags.parent, Signal::USR2)?;
    let _descendants = Descendants::adopt()?;
    let mut command = step(&flags.command, None);
    if group != 0 {
        command.process_group(group);
    }
    let command = Pid::from_child(&command.spawn()?);
    loop {
        while let Some((ended, status)) = process::wait(WaitOptions::NOHANG)? {
            if ended == command {
                return Ok(exit_code(ExitStatus::from_raw(status.as_raw())));
            }
        }
        tokio::select! {
            signal = signals.next() => process::kill_process(command, signal)?,
            _ = child_ended.recv() => {}
            _ = parent_ended.recv() => return Ok(ExitCode::FAILURE),
        }
    }
}

fn step(line: &[OsString], group: Option<i32>) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("davkeep").arg("supervise");
    command.arg(format!("--parent={}", std::process::id()));
    command.args(group.map(|group| format!("--group={group}")));
    command.arg("--").args(line);
    command
}

fn own_group() -> i32 {
    status_field("self", 2).unwrap_or_default()
}

fn signal_at_end_of(parent: i32, signal: Signal) -> Result<()> {
    process::set_parent_process_death_signal(Some(signal))?;
    ensure!(
        Pid::as_raw(process::getppid()) == parent,
        "`davkeep run` has ended"
    );
    Ok(())
}

impl Descendants {
    fn adopt() -> Result<Self> {
        process::set_child_subreaper(Some(process::getpid()))?;
        Ok(Self(()))
    }
}

impl Drop for Descendants {
    /// The children of a killed process become ours, so this goes on until there are none.
    fn drop(&mut self) {
        while process::wait(WaitOptions::NOHANG).is_ok() {
            let mut killed = children();
            // One that sudo has started is not ours to kill, and must not hold us up.
            killed.retain(|child| process::kill_process(*child, Signal::KILL).is_ok());
            for child in &killed {
                let _ = process::waitpid(Some(*child), WaitOptions::empty());
            }
            if killed.is_empty() {
                return;
            }
        }
    }
}

fn children() -> Vec<Pid> {
    let own_id = std::process::id().cast_signed();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let children = names.filter(|name| status_field(name, 1) == Some(own_id));
    children
        .filter_map(|name| Pid::from_raw(name.parse().ok()?))
        .collect()
}

/// After its name, `/proc/ID/stat` has a process's state, its parent and its group.
fn status_field(id: &str, index: usize) -> Option<i32> {
    let line = fs::read(format!("/proc/{id}/stat")).ok()?;
    let line = String::from_utf8_lossy(&line);
    let (_, fields) = line.rsplit_once(") ")?;
    fields.split(' ').nth(index)?.parse().ok()
}
