//! Runs the hooks that are due, one at a time. Jobs with equal commands share a run.
//!
//! A hook is due while its job has a certain empty file, which fits even on a full disk. That file
//! gets a line each time that the agent is stopped during the hook.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::Signal;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep, sleep_until};

use super::board::{self, Board, Hook, Slot, Standing};
use super::command;
use super::directory::Directory;
use super::job::Job;
use super::record::Record;
use crate::failure::{Failures, one_line};

const DUE: &str = "-due";
const LONGEST_DELAY: Duration = Duration::from_secs(15);
/// How long a hook waits for jobs with other commands that have changed at the same time.
const LONGEST_WAIT_FOR_OTHERS: Duration = Duration::from_secs(30);
/// How long a hook may go on while a newer change of its files waits.
const GRACE: Duration = Duration::from_secs(20);
/// A hook that restarts the agent would otherwise do so without a pause.
const MAX_INTERRUPTIONS: usize = 3;
const PAUSE_AFTER_INTERRUPTIONS: Duration = Duration::from_secs(3600);

/// Notes an interruption when it is dropped, unless its folders have been taken out.
struct Interruption<'a> {
    directories: &'a [Directory],
    line: String,
}

pub(super) fn set_due(directory: &Directory) -> io::Result<()> {
    let name = directory.own_name(DUE);
    directory.open_own(&name)?.set_len(0)?;
    directory.sync_name(&name)
}

/// How the job's hook stands on the disk.
pub(super) fn stored(directory: &Directory, job: &Job) -> Hook {
    let (Some(command), Ok(Some(mut file))) = (&job.hook, directory.file(&directory.own_name(DUE)))
    else {
        return Hook::Done;
    };
    let mut lines = String::new();
    let _ = file.read_to_string(&mut lines);
    if lines.matches(&interruption_line(command)).count() < MAX_INTERRUPTIONS {
        return Hook::Due {
            since: Instant::now(),
        };
    }
    let error = format!(
        "the hook of {} waits for an hour or a SIGHUP, because it was cut short by {MAX_INTERRUPTIONS} \
         stops of the agent. It need not restart the agent, which reloads by itself",
        job.local.display()
    );
    tracing::warn!("{error}");
    Hook::Failed {
        error,
        retry_at: Instant::now() + PAUSE_AFTER_INTERRUPTIONS,
    }
}

/// Tries each command that is due once.
pub(super) async fn run_once(board: &Board) {
    let mut commands: Vec<String> = Vec::new();
    for slot in board
        .borrow()
        .slots
        .values()
        .filter(|slot| slot.hook != Hook::Done)
    {
        commands.extend(
            slot.job
                .hook
                .clone()
                .filter(|command| !commands.contains(command)),
        );
    }
    for command in commands {
        let jobs = jobs_of(&board.borrow(), &command);
        if let Err(error) = run(board, &jobs, &command).await {
            fail(board, &jobs, &error, Duration::ZERO);
        }
    }
}

pub(super) async fn keep_running(board: &Board) -> Infallible {
    let mut changes = board.subscribe();
    let mut failures: HashMap<String, Failures> = HashMap::new();
    loop {
        let next = next_command(&changes.borrow_and_update());
        let start = next.as_ref().map(|(start, _)| *start);
        let Some((_, command)) = next.filter(|(start, _)| *start <= Instant::now()) else {
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep_until(start.unwrap_or_else(Instant::now)), if start.is_some() => {}
            }
            continue;
        };
        let jobs = jobs_of(&board.borrow(), &command);
        match run(board, &jobs, &command).await {
            Ok(()) => drop(failures.remove(&command)),
            Err(error) => {
                let failures = failures
                    .entry(command)
                    .or_insert_with(|| Failures::new(LONGEST_DELAY));
                fail(board, &jobs, &error, failures.add(&error));
            }
        }
    }
}

/// The command that may start first, and when.
fn next_command(standing: &Standing) -> Option<(Instant, String)> {
    let slots = || standing.slots.values();
    let start_of = |command: &String| {
        let is_own = |slot: &&Slot| slot.job.hook.as_ref() == Some(command);
        if slots().filter(is_own).any(|slot| slot.wants_turn) {
            return None;
        }
        let mut latest_change = None;
        let mut retry = None;
        for slot in slots().filter(is_own) {
            match slot.hook {
                Hook::Done => {}
                Hook::Due { since } => latest_change = latest_change.max(Some(since)),
                Hook::Failed { retry_at, .. } => retry = retry.max(Some(retry_at)),
            }
        }
        let Some(since) = latest_change else {
            return retry;
        };
        // A service may need several files that change together, such as a key and its certificate.
        let mut behind = slots()
            .filter(|slot| slot.busy_since.is_some_and(|busy| busy <= since))
            .peekable();
        if behind.peek().is_none() {
            return Some(since);
        }
        (!behind.any(|slot| is_own(&slot))).then_some(since + LONGEST_WAIT_FOR_OTHERS)
    };
    let commands = slots()
        .filter(|slot| slot.hook != Hook::Done)
        .filter_map(|slot| slot.job.hook.as_ref());
    commands
        .filter_map(|command| Some((start_of(command)?, command.clone())))
        .min()
}

fn jobs_of(standing: &Standing, command: &str) -> Vec<Arc<Job>> {
    let jobs = standing.slots.values().map(|slot| &slot.job);
    jobs.filter(|job| job.hook.as_deref() == Some(command))
        .cloned()
        .collect()
}

fn fail(board: &Board, jobs: &[Arc<Job>], error: &anyhow::Error, delay: Duration) {
    let failed = Hook::Failed {
        error: one_line(error),
        retry_at: Instant::now() + delay,
    };
    for job in jobs {
        board::edit(board, job, |slot| {
            if slot.hook != Hook::Done {
                slot.hook = failed.clone();
            }
        });
    }
}

/// A run that has made way for a newer change is no failure. The hook is then still due.
async fn run(board: &Board, jobs: &[Arc<Job>], script: &str) -> Result<()> {
    let mut turns = Vec::new();
    let mut due = Vec::new();
    let mut directories = Vec::new();
    for job in jobs {
        if let Ok(directory) = Directory::open(job) {
            turns.push(directory.turn().await?);
            if directory.has(&directory.own_name(DUE)) {
                due.push(job);
                directories.push(directory);
                continue;
            }
        }
        // Another process has run it.
        board::edit(board, job, |slot| slot.hook = Hook::Done);
    }
    let (Some(first), Some(turn)) = (due.first(), turns.first()) else {
        return Ok(());
    };
    let attempt = async {
        for (job, directory) in due.iter().zip(&directories) {
            let is_whole = !job.is_folder() || Record::read(directory, job)?.is_settled(directory);
            ensure!(is_whole, "it waits for one whole pull of {}", job.remote);
        }
        let timeout = due.iter().map(|job| job.timeout).max().unwrap_or_default();
        let mut interruption = Interruption {
            directories: &directories,
            line: interruption_line(script),
        };
        let status = tokio::select! {
            status = command::run(command::shell(script), timeout, &turn.file) => Some(status),
            () = newer_change_has_waited(board, script) => None,
        };
        // systemd sends its SIGTERM to the hook too.
        if !matches!(&status, Some(Ok(status)) if status.signal() == Some(Signal::TERM.as_raw())) {
            interruption.directories = &[];
        }
        let Some(status) = status.transpose()? else {
            tracing::warn!(
                "the hook of {} was killed, because a newer change waits",
                first.local.display()
            );
            return Ok(());
        };
        if !status.success() {
            return Err(anyhow!("it failed with {status}"));
        }
        for (job, directory) in due.iter().zip(&directories) {
            directory
                .remove_file(&directory.own_name(DUE))
                .context("it succeeded, but that cannot be recorded")?;
            tracing::info!("the hook of {} has succeeded", job.local.display());
            board::edit(board, job, |slot| slot.hook = Hook::Done);
        }
        Ok(())
    };
    attempt
        .await
        .with_context(|| format!("the hook of {} will run again", first.local.display()))
}

async fn newer_change_has_waited(board: &Board, script: &str) {
    let is_waiting = |slot: &Slot| slot.wants_turn && slot.job.hook.as_deref() == Some(script);
    let mut changes = board.subscribe();
    drop(
        changes
            .wait_for(|standing| standing.slots.values().any(is_waiting))
            .await,
    );
    sleep(GRACE).await;
}

/// It differs with the command, so that a mended one runs at once.
fn interruption_line(command: &str) -> String {
    format!("{:02x}\n", Sha256::digest(command)[0])
}

impl Drop for Interruption<'_> {
    fn drop(&mut self) {
        for directory in self.directories {
            let due = directory.open_own(&directory.own_name(DUE));
            let _ = due.and_then(|mut file| file.write_all(self.line.as_bytes()));
        }
    }
}
