//! One pull of one job: list a state of the server, fetch it, validate it, and install it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::StatusCode;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};

use super::absences::Absences;
use super::board::{self, Board, Hook, Outcome};
use super::directory::{Directory, Lock, Stamp, has_permissions};
use super::hooks;
use super::job::{Job, Permissions};
use super::record::{Plan, Record, Written};
use super::remote::{self, Remote, State};
use super::staging::{Staged, Staging};
use super::validation::{Change, OwnFiles};
use crate::failure::one_line;

/// A pull waits at most this many times `settle` for the server to be quiet.
const MAX_SETTLE_TIMES: u32 = 10;
/// After that, it starts again this often for a newer state, and then takes the one that it has.
const MAX_RESTARTS: u32 = 3;
/// It gives up after this many states that it could not fetch whole.
const MAX_ROUNDS: u32 = 50;
/// The pause between rounds, and how much of `settle` may be left out.
const MOMENT: Duration = Duration::from_millis(50);

/// What all jobs share.
#[derive(Clone)]
pub(super) struct Agent {
    pub(super) remote: Arc<Remote>,
    pub(super) board: Board,
    pub(super) own: OwnFiles,
}

pub(super) struct Entry {
    pub(super) agent: Agent,
    pub(super) job: Arc<Job>,
    /// The local files that are known to be the server's, by path.
    pub(super) copies: BTreeMap<String, Fetched>,
    /// The version that the last pull was about. `None` if it got none.
    pub(super) version: Option<String>,
    /// What the server last had, by which a change is told from a retry.
    seen: Option<String>,
    /// Only a watching agent waits for the server to be quiet, and not at its start.
    is_first_pull: bool,
    waiting: Vec<String>,
    has_installed: bool,
}

pub(super) struct Fetched {
    pub(super) etag: Option<String>,
    pub(super) file: Staged,
}

/// One pull, while it holds its folder's lock.
struct Pull<'a> {
    directory: &'a Directory,
    lock: &'a Lock,
    record: Record,
    absences: Absences,
    /// The files that are not among the entry's intact copies.
    fetched: BTreeMap<String, Fetched>,
}

impl Entry {
    pub(super) fn new(agent: &Agent, job: Job) -> Self {
        let job = Arc::new(job);
        agent.board.send_modify(|standing| standing.add(&job));
        Self {
            agent: agent.clone(),
            job,
            copies: BTreeMap::new(),
            version: None,
            seen: None,
            is_first_pull: true,
            waiting: Vec::new(),
            has_installed: false,
        }
    }

    /// Pulls, starting from `listed` if there is one, and puts the outcome on the board.
    pub(super) async fn pull(&mut self, listed: Option<State>) -> Result<Outcome> {
        self.version = None;
        let job = Arc::clone(&self.job);
        let result = self.lock_and_pull(listed).await;
        let result = result
            .with_context(|| format!("cannot pull {} to {}", job.remote, job.local.display()));
        self.is_first_pull = false;

        let directory = Directory::open(&job).ok();
        let has_copy = |directory: &Directory| {
            Record::read(directory, &job).is_ok_and(|record| record.has_copy(directory, &job))
        };
        let outcome = Outcome {
            version: self.version.clone(),
            error: result.as_ref().err().map(one_line),
            has_copy: result.is_ok() || directory.as_ref().is_some_and(has_copy),
            waiting: self.waiting.clone(),
        };
        let has_installed = std::mem::take(&mut self.has_installed);
        board::edit(&self.agent.board, &job, |slot| {
            slot.outcome = Some(outcome.clone());
            slot.busy_since = None;
            slot.wants_turn = false;
            if has_installed || slot.hook == Hook::Done {
                slot.hook = directory.map_or(Hook::Done, |it| hooks::stored(&it, &job));
            }
        });
        result.map(|()| outcome)
    }

    /// Tells the hooks that a change is on its way.
    pub(super) fn set_busy(&self) {
        board::edit(&self.agent.board, &self.job, |slot| {
            slot.busy_since.get_or_insert_with(Instant::now);
        });
    }

    /// Whether nobody has edited or removed the local files since the last pull.
    pub(super) fn is_intact(&self) -> bool {
        let (Ok(directory), Ok(permissions)) = (Directory::open(&self.job), self.job.permissions())
        else {
            return false;
        };
        self.copies
            .iter()
            .all(|(path, copy)| copy.is_intact(&directory, path, permissions))
    }

    async fn lock_and_pull(&mut self, listed: Option<State>) -> Result<()> {
        let job = Arc::clone(&self.job);
        let directory = Directory::create(&job)?;
        // The lock comes first, so that an older download never replaces a newer one.
        let lock = directory.lock().await?;
        if self.is_first_pull && directory.has(&directory.own_name("-turn")) {
            // The hook of an agent that was killed may not have ended yet.
            directory.turn().await?;
        }
        let record = Record::recover(&directory, &job).await?;
        directory.sweep(self.is_first_pull && job.is_folder())?;

        let mut pull = Pull {
            directory: &directory,
            lock: &lock,
            record,
            absences: Absences::default(),
            fetched: BTreeMap::new(),
        };
        let outcome = self.fetch_and_install(&mut pull, listed).await;
        if outcome.is_err() {
            pull.fetched.clear();
            if !pull.absences.meant.is_empty() {
                let turn = self.turn(&directory).await?;
                // The hook waits until `validate` has seen what is left.
                pull.record.is_whole &= job.validate.is_none();
                pull.record
                    .remove(&pull.absences.meant, &directory, &job, &turn)?;
            }
            // It has the times since when files have been absent. The pull has failed anyway.
            if !pull.record.files.is_empty() || pull.record.is_whole {
                let _ = pull.record.save(&directory, &job);
            }
        }
        outcome
    }

    async fn fetch_and_install(
        &mut self,
        pull: &mut Pull<'_>,
        listed: Option<State>,
    ) -> Result<()> {
        let job = Arc::clone(&self.job);
        let remote = Arc::clone(&self.agent.remote);
        let settle = if self.is_first_pull {
            Duration::ZERO
        } else {
            job.settle
        };
        let deadline = Instant::now() + settle * MAX_SETTLE_TIMES;
        let mut state = match listed {
            Some(state) => state,
            None => remote.list(&job).await?,
        };
        let mut late_rounds = 0;
        let mut last_content = None;
        loop {
            late_rounds += u32::from(Instant::now() >= deadline);
            ensure!(late_rounds <= MAX_ROUNDS, "it keeps changing on the server");
            self.note_version(state.version.clone());
            if job.is_folder() {
                pull.absences = Absences::default();
                pull.absences =
                    Absences::find(&job, &remote, pull.directory, &mut pull.record, &state).await?;
                self.note_waiting(&pull.absences.waiting);
            }
            if !self.fetch(pull, &mut state).await? {
                sleep(MOMENT).await;
                state = remote.list(&job).await?;
                continue;
            }

            let has_writes = pull.fetched.values().any(|it| it.file.temporary.is_some());
            let is_same = !has_writes && pull.absences.removals().next().is_none();
            let is_atomic = settle.is_zero() && (!job.is_folder() || state.version.is_none());
            if is_same || is_atomic || late_rounds > MAX_RESTARTS {
                break;
            }
            let next = match &state.version {
                Some(version) => self.next_before_quiet(version, settle, deadline).await?,
                // Another server has no version. It is quiet if two rounds give the same.
                None => {
                    let content = self.digest_of_all(pull);
                    if last_content.replace(content.clone()).as_ref() == Some(&content) {
                        break;
                    }
                    self.note_change(content);
                    sleep(settle).await;
                    Some(remote.list(&job).await?)
                }
            };
            match next {
                Some(next) => state = next,
                None => break,
            }
        }
        if let Some(refusal) = state.refusal {
            pull.absences.meant.append(&mut pull.absences.due);
            bail!(refusal);
        }
        self.install(pull).await
    }

    /// Stages the files that differ. False if one is no longer as it was listed.
    async fn fetch(&mut self, pull: &mut Pull<'_>, state: &mut State) -> Result<bool> {
        let job = Arc::clone(&self.job);
        let remote = Arc::clone(&self.agent.remote);
        let permissions = job.permissions()?;
        let directory = pull.directory;
        pull.fetched
            .retain(|path, _| state.files.contains_key(path));
        self.copies.retain(|path, copy| {
            state.files.contains_key(path) && copy.is_intact(directory, path, permissions)
        });

        for (path, listed) in &state.files {
            let known = pull.fetched.get(path).or(self.copies.get(path));
            let known = known.and_then(|known| known.etag.as_deref());
            if listed.is_some() && listed.as_deref() == known {
                continue;
            }
            let exact = listed
                .as_deref()
                .filter(|_| job.is_folder() && state.version.is_some());
            let condition = exact
                .map(|etag| ("if-match", etag))
                .or(known.map(|etag| ("if-none-match", etag)));
            let source = job.source_of(path);
            let reply = remote.get("GET", &source, condition).await?;
            if !job.is_folder() {
                state.version = remote::version(&reply);
                self.note_version(state.version.clone());
            }
            match reply.status() {
                StatusCode::NOT_MODIFIED => continue,
                StatusCode::NOT_FOUND | StatusCode::PRECONDITION_FAILED
                    if state.version.is_some() && job.is_folder() =>
                {
                    return Ok(false);
                }
                _ => {}
            }
            let replaces_sealed = pull
                .record
                .files
                .get(path)
                .is_some_and(|old| old.was_sealed);
            let download = async {
                let reply = remote.check_file(&source, reply).await?;
                let etag = remote::reliable_etag(&reply);
                let staging = Staging::new(directory, path, permissions)?;
                let file = staging
                    .receive(&job, &remote, reply, replaces_sealed)
                    .await?;
                anyhow::Ok(Fetched { etag, file })
            };
            let fetched = match download.await {
                Err(error) if job.is_folder() => return Err(error.context(format!("{path:?}"))),
                other => other?,
            };
            if fetched.file.temporary.is_some() {
                pull.fetched.insert(path.clone(), fetched);
            } else {
                pull.fetched.remove(path);
                self.copies.insert(path.clone(), fetched);
            }
        }
        Ok(true)
    }

    /// Waits until no job has seen a change for `settle`. Returns this job's next state, if it
    /// has one by then.
    async fn next_before_quiet(
        &self,
        version: &str,
        settle: Duration,
        deadline: Instant,
    ) -> Result<Option<State>> {
        let left = || {
            let last_change = self.agent.board.borrow().last_change;
            let quiet_at = last_change.map_or(deadline, |last| deadline.min(last + settle));
            quiet_at.saturating_duration_since(Instant::now())
        };
        loop {
            // The server holds a request for whole seconds.
            let hold = Duration::from_secs((left() + MOMENT).as_secs());
            sleep(if hold.is_zero() {
                left()
            } else {
                Duration::ZERO
            })
            .await;
            let next = self.agent.remote.next(&self.job, version, hold).await?;
            if next.is_some() {
                // A long apply would otherwise get a round for each of its files.
                sleep(left().min(MOMENT)).await;
            }
            if next.is_some() || left() <= MOMENT {
                return Ok(next);
            }
        }
    }

    async fn install(&mut self, pull: &mut Pull<'_>) -> Result<()> {
        let job = Arc::clone(&self.job);
        let directory = pull.directory;
        let staged = pull
            .fetched
            .iter()
            .filter_map(|(path, it)| Some((path, it, it.file.temporary.as_ref()?)));
        let change = Change {
            job: &job,
            directory,
            writes: staged
                .clone()
                .map(|(path, _, temporary)| (path.as_str(), temporary.path.as_str()))
                .collect(),
            removals: pull.absences.removals().map(String::as_str).collect(),
        };
        // A file that was right already counts as written, so that it goes when the server's does.
        for (path, copy) in self
            .copies
            .iter()
            .filter(|(path, _)| !pull.fetched.contains_key(*path))
        {
            pull.record.files.insert(path.clone(), copy.written());
        }
        if change.writes.is_empty() && change.removals.is_empty() {
            if job.is_folder() && !pull.record.is_whole {
                change.check(&self.agent.own, pull.lock).await?;
            }
            pull.record.is_whole = true;
            return pull
                .record
                .save(directory, &job)
                .context("cannot write its record");
        }
        change.check(&self.agent.own, pull.lock).await?;

        let plan = Plan {
            removals: pull.absences.removals().cloned().collect(),
            writes: staged
                .map(|(path, it, temporary)| (path.clone(), (temporary.path.clone(), it.written())))
                .collect(),
            permissions: job.permissions()?,
            needs_hook: pull.record.has_hook
                && pull.fetched.values().any(|it| it.file.has_new_content),
        };
        let turn = self.turn(directory).await?;
        pull.record.install(plan, directory, &job, &turn)?;
        for (path, mut fetched) in std::mem::take(&mut pull.fetched) {
            fetched.file.temporary = None;
            self.copies.insert(path, fetched);
        }
        Ok(())
    }

    /// A hook of this agent makes way after a while.
    async fn turn(&mut self, directory: &Directory) -> Result<Lock> {
        board::edit(&self.agent.board, &self.job, |slot| slot.wants_turn = true);
        self.has_installed = true;
        directory.turn().await
    }

    fn note_version(&mut self, version: Option<String>) {
        self.version.clone_from(&version);
        if let Some(version) = version {
            self.note_change(version);
        }
    }

    fn note_change(&mut self, now: String) {
        if self.seen.replace(now) != self.seen {
            self.set_busy();
            self.agent
                .board
                .send_modify(|standing| standing.last_change = Some(Instant::now()));
        }
    }

    fn note_waiting(&mut self, waiting: &[String]) {
        if let (Some(first), true) = (waiting.first(), waiting != self.waiting) {
            tracing::warn!(
                "{} file(s) of {}, such as {first:?}, are gone from the server, and nobody is known \
                 to have meant that; each stays until it has been gone for {} (remove_after)",
                waiting.len(),
                self.job.local.display(),
                humantime::format_duration(self.job.remove_after)
            );
        }
        waiting.clone_into(&mut self.waiting);
    }

    fn digest_of_all(&self, pull: &Pull) -> String {
        let mut digest = Sha256::new();
        for (path, fetched) in self.copies.iter().chain(&pull.fetched) {
            digest.update(path);
            digest.update(fetched.file.digest);
        }
        hex::encode(digest.finalize())
    }
}

impl Fetched {
    fn written(&self) -> Written {
        Written {
            stamp: self.file.stamp,
            was_sealed: self.file.was_sealed,
            absent_since: None,
        }
    }

    fn is_intact(&self, directory: &Directory, path: &str, permissions: Permissions) -> bool {
        let file = directory
            .file(path)
            .ok()
            .flatten()
            .and_then(|file| file.metadata().ok());
        file.is_some_and(|file| {
            Stamp::of(&file) == self.file.stamp && has_permissions(&file, permissions)
        })
    }
}
