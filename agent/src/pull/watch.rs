//! `pull --watch`: keeps a task for each job, follows the configuration, and tells systemd.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep};

use super::board::{Board, Hook};
use super::config::Config;
use super::entry::{Agent, Entry};
use super::follow::follow;
use super::invitation::Invitation;
use super::job::Job;
use super::remote::Remote;
use super::report::Reporter;
use super::validation::OwnFiles;
use super::{command, hooks};
use crate::failure::one_line;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// The agent's own program has been replaced by a pull. The caller starts the new one.
pub struct Upgraded(pub PathBuf);

struct Watcher {
    config: Config,
    interval: Duration,
    board: Board,
    own: OwnFiles,
    hangups: Signal,
    /// What the configuration's file held when it was last read.
    config_bytes: Option<Vec<u8>>,
    program_inode: Option<u64>,
}

/// The task of each job, by local path. Dropping it stops them.
#[derive(Default)]
struct Tasks {
    set: JoinSet<Infallible>,
    by_local: BTreeMap<PathBuf, (Job, AbortHandle)>,
}

/// Pulls each change, and keeps the certificate renewed. It fails only if it cannot start.
///
/// A server that cannot hold requests is asked once in each `interval`.
pub async fn watch(config: Config, interval: Duration) -> Result<Upgraded> {
    let board = Board::default();
    let own = OwnFiles {
        config: config.file.clone(),
        program: std::env::current_exe().ok(),
    };
    let watcher = Watcher {
        interval,
        board: board.clone(),
        hangups: signal(SignalKind::hangup())?,
        config_bytes: None,
        program_inode: own.program.as_deref().and_then(inode),
        config,
        own,
    };
    tokio::select! {
        upgraded = watcher.run() => upgraded,
        never = hooks::keep_running(&board) => match never {},
        never = tell_systemd(&board) => match never {},
        never = command::reap_orphans() => match never {},
    }
}

impl Watcher {
    async fn run(mut self) -> Result<Upgraded> {
        loop {
            let server = self.config.server.clone();
            let identity = server.identity();
            let agent = Agent {
                remote: Arc::new(Remote::new(identity.clone())?),
                board: self.board.clone(),
                own: self.own.clone(),
            };
            let keep_identity = async {
                let Some(identity) = &identity else {
                    return std::future::pending().await;
                };
                let mut invitation = Invitation::new(identity, server.invitation.as_deref());
                invitation.use_until_enrolled().await;
                tokio::select! {
                    never = invitation.use_until_answered() => never,
                    never = identity.keep_renewed() => never,
                }
            };
            let instance = self.config.instance();
            let keep_reporting = async {
                let Some(identity) = &identity else {
                    return std::future::pending().await;
                };
                let (board, instance) = (&agent.board, &instance);
                Reporter {
                    identity,
                    board,
                    instance,
                }
                .keep_reporting()
                .await
            };
            // A configuration that was just pulled is in force before the next report goes out.
            tokio::select! {
                biased;
                never = keep_identity => match never {},
                upgraded = self.follow_jobs(&agent) => {
                    if let Some(upgraded) = upgraded {
                        return Ok(upgraded);
                    }
                }
                never = keep_reporting => match never {},
            }
        }
    }

    /// Returns `None` when the configuration names another way to the server.
    async fn follow_jobs(&mut self, agent: &Agent) -> Option<Upgraded> {
        let server = self.config.server.clone();
        let identity = agent.remote.identity();
        let mut tasks = Tasks::default();
        let mut changes = self.board.subscribe();
        while self.config.server == server {
            let is_enrolled = identity.is_none_or(|identity| identity.is_enrolled());
            let jobs: Result<Vec<Job>> = self
                .config
                .jobs
                .iter()
                .map(|job| job.for_host(identity))
                .collect();
            if let (true, Ok(jobs)) = (is_enrolled, jobs) {
                tasks.set_jobs(jobs, agent, self.interval);
            }
            // The first pull follows the enrolment at once.
            let pause = if is_enrolled {
                LOOK_INTERVAL
            } else {
                LOOK_INTERVAL / 20
            };
            let is_hangup = tokio::select! {
                _ = self.hangups.recv() => true,
                _ = changes.changed() => false,
                () = sleep(pause) => false,
            };
            self.reload(is_hangup);
            if let Some(program) = self.new_program() {
                return Some(Upgraded(program));
            }
        }
        None
    }

    /// A wrong configuration is reported, and the last good one stays.
    fn reload(&mut self, is_hangup: bool) {
        if is_hangup {
            self.board.send_modify(|standing| {
                standing.hangups += 1;
                for slot in standing.slots.values_mut() {
                    if let Hook::Failed { retry_at, .. } = &mut slot.hook {
                        *retry_at = Instant::now();
                    }
                }
            });
        }
        let Some(file) = self.config.file.clone() else {
            return;
        };
        let bytes = fs::read(&file).ok();
        if bytes == self.config_bytes && !is_hangup {
            return;
        }
        self.config_bytes = bytes;
        let read = Config::read(&file).and_then(|config| {
            Remote::new(config.server.identity())?;
            Ok(config)
        });
        let error = read
            .as_ref()
            .err()
            .map(|error| format!("{}; the last good one stays", one_line(error)));
        match read {
            Ok(config) if config == self.config && !is_hangup => {}
            Ok(config) => {
                tracing::info!("the configuration was reloaded");
                self.config = config;
            }
            Err(_) => tracing::error!("{}", error.as_deref().unwrap_or_default()),
        }
        self.board
            .send_modify(|standing| standing.config_error = error);
    }

    /// The program, if a job has replaced it and no change or hook is under way.
    fn new_program(&self) -> Option<PathBuf> {
        let program = self.own.program.as_ref()?;
        let standing = self.board.borrow();
        let mut slots = standing.slots.values();
        let is_new = inode(program).is_some_and(|inode| Some(inode) != self.program_inode)
            && slots
                .clone()
                .any(|slot| slot.job.path_of(program).is_some())
            && slots
                .all(|slot| slot.busy_since.is_none() && !matches!(slot.hook, Hook::Due { .. }));
        is_new.then(|| program.clone())
    }
}

impl Tasks {
    /// The jobs that have not changed go on undisturbed.
    fn set_jobs(&mut self, jobs: Vec<Job>, agent: &Agent, interval: Duration) {
        if let Some(Err(ended)) = self.set.try_join_next()
            && ended.is_panic()
        {
            std::panic::resume_unwind(ended.into_panic());
        }
        self.by_local.retain(|_, (job, task)| {
            let stays = jobs.contains(job);
            if !stays {
                task.abort();
            }
            stays
        });
        agent.board.send_if_modified(|standing| {
            let before = standing.slots.len();
            standing
                .slots
                .retain(|local, _| self.by_local.contains_key(local));
            standing.slots.len() != before
        });
        for job in jobs {
            self.by_local.entry(job.local.clone()).or_insert_with(|| {
                let task = self
                    .set
                    .spawn(follow(Entry::new(agent, job.clone()), interval));
                (job, task)
            });
        }
    }
}

/// The agent is ready before its hooks end, because one may wait for a service that waits for it.
async fn tell_systemd(board: &Board) -> Infallible {
    let mut changes = board.subscribe();
    let mut is_ready = false;
    let mut last_status = String::new();
    loop {
        let (obstacle, error) = {
            let standing = changes.borrow_and_update();
            let unenrolled = standing
                .slots
                .is_empty()
                .then(|| "this host has not enrolled yet; see the log".to_owned());
            (
                unenrolled.or(standing.why_not_ready()),
                standing.errors().into_iter().next(),
            )
        };
        let becomes_ready = !is_ready && obstacle.is_none();
        is_ready |= becomes_ready;
        let status = match obstacle {
            Some(obstacle) if !is_ready => format!("Waiting: {obstacle}"),
            _ => error.unwrap_or_else(|| "Watching".to_owned()),
        };
        let mut states = Vec::new();
        if becomes_ready {
            tracing::info!("ready");
            states.push(NotifyState::Ready);
        }
        if becomes_ready || status != last_status {
            states.push(NotifyState::Status(&status));
            if let Err(error) = sd_notify::notify(&states) {
                tracing::warn!("cannot tell systemd how the agent is doing: {error}");
            }
        }
        last_status = status;
        let _ = changes.changed().await;
    }
}

fn inode(path: &Path) -> Option<u64> {
    Some(fs::metadata(path).ok()?.ino())
}
