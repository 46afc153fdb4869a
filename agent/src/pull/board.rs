//! How each job stands. The pulls and the hooks write it, and all that tells others reads it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::Instant;

use super::job::Job;

pub(super) type Board = watch::Sender<Standing>;

#[derive(Default)]
pub(super) struct Standing {
    /// By local path.
    pub(super) slots: BTreeMap<PathBuf, Slot>,
    /// When any job last saw the server change.
    pub(super) last_change: Option<Instant>,
    /// How often SIGHUP has come.
    pub(super) hangups: u64,
    /// Why the configuration's file is not the one in use.
    pub(super) config_error: Option<String>,
}

pub(super) struct Slot {
    pub(super) job: Arc<Job>,
    /// `None` until the first pull has ended.
    pub(super) outcome: Option<Outcome>,
    /// Since when a change has been on its way.
    pub(super) busy_since: Option<Instant>,
    /// A change is ready, and waits only for a hook to end.
    pub(super) wants_turn: bool,
    pub(super) hook: Hook,
}

/// What one pull has led to.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Outcome {
    /// The server's version that the pull was about, if the server has versions.
    pub(super) version: Option<String>,
    /// Why the local files are not of that version.
    pub(super) error: Option<String>,
    /// Whether a service can start on the local files.
    pub(super) has_copy: bool,
    /// The files that the server lacks, and that stay until `remove_after` is over.
    pub(super) waiting: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Hook {
    Done,
    Due { since: Instant },
    Failed { error: String, retry_at: Instant },
}

impl Standing {
    pub(super) fn add(&mut self, job: &Arc<Job>) {
        let slot = Slot {
            job: Arc::clone(job),
            outcome: None,
            busy_since: Some(Instant::now()),
            wants_turn: false,
            hook: Hook::Done,
        };
        self.slots.insert(job.local.clone(), slot);
    }

    /// Why a service cannot start yet, if it cannot.
    pub(super) fn why_not_ready(&self) -> Option<String> {
        let slot = self
            .slots
            .values()
            .find(|slot| !slot.outcome.as_ref().is_some_and(|it| it.has_copy))?;
        let error = slot
            .outcome
            .as_ref()
            .and_then(|outcome| outcome.error.clone());
        Some(error.unwrap_or_else(|| format!("pulling {}", slot.job.remote)))
    }

    pub(super) fn errors(&self) -> Vec<String> {
        let of_jobs = self.slots.values().flat_map(Slot::errors);
        self.config_error.iter().chain(of_jobs).cloned().collect()
    }
}

impl Slot {
    pub(super) fn errors(&self) -> impl Iterator<Item = &String> {
        let of_hook = match &self.hook {
            Hook::Failed { error, .. } => Some(error),
            _ => None,
        };
        self.outcome
            .iter()
            .flat_map(|outcome| &outcome.error)
            .chain(of_hook)
    }
}

/// Does nothing if a reload has taken the job away.
pub(super) fn edit(board: &Board, job: &Job, edit: impl FnOnce(&mut Slot)) {
    board.send_modify(|standing| {
        if let Some(slot) = standing
            .slots
            .get_mut(&job.local)
            .filter(|slot| *slot.job == *job)
        {
            edit(slot);
        }
    });
}
