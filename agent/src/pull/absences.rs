//! Decides what becomes of the files that a job has written, and that the server no longer lists.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;

use super::directory::{Directory, folders_above};
use super::job::Job;
use super::record::Record;
use super::remote::{Remote, State};

#[derive(Default)]
pub(super) struct Absences {
    /// Someone has taken these away on purpose. They go even if the rest of the pull fails.
    pub(super) meant: Vec<String>,
    /// These go when the new state is installed.
    pub(super) due: Vec<String>,
    /// These stay until `remove_after` is over.
    pub(super) waiting: Vec<String>,
}

impl Absences {
    /// Notes in `record` since when each file has been absent.
    pub(super) async fn find(
        job: &Job,
        remote: &Remote,
        directory: &Directory,
        record: &mut Record,
        state: &State,
    ) -> Result<Self> {
        let mut absent = Vec::new();
        record.files.retain(|path, written| {
            if state.files.contains_key(path) {
                written.absent_since = None;
                return true;
            }
            let stamp = directory.stamp(path);
            if stamp == Some(written.stamp) {
                absent.push(path.clone());
            } else if stamp.is_some() {
                tracing::warn!("{path:?} is gone from the server, but stays: it was edited here");
            }
            stamp == Some(written.stamp)
        });
        let meant = match state.version {
            Some(_) => remote.meant(job, &absent).await?,
            None => Default::default(),
        };

        let now = state
            .time
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_millis() as u64;
        let mut absences = Self::default();
        for path in absent {
            let written = record.files.get_mut(&path).expect("it has been kept");
            let since = *written.absent_since.get_or_insert(now);
            let has_waited = Duration::from_millis(now.saturating_sub(since)) >= job.remove_after;
            // Another server cannot say what was meant. There, only an empty listing is suspect.
            let is_closed = state.closed.iter().any(|folder| path.starts_with(folder));
            let is_plausible = state.version.is_none() && !state.files.is_empty() && !is_closed;
            if meant.contains(&path) {
                absences.meant.push(path);
            } else if has_waited || is_plausible || is_in_the_way(&path, state) {
                absences.due.push(path);
            } else {
                absences.waiting.push(path);
            }
        }
        Ok(absences)
    }

    pub(super) fn removals(&self) -> impl Iterator<Item = &String> {
        self.meant.iter().chain(&self.due)
    }
}

/// Whether the server now has a folder where this file is, or a file where one of its folders is.
fn is_in_the_way(path: &str, state: &State) -> bool {
    let below = format!("{path}/");
    let next = state.files.range(below.clone()..).next();
    next.is_some_and(|(other, _)| other.starts_with(&below))
        || folders_above(path).any(|folder| state.files.contains_key(folder))
}
