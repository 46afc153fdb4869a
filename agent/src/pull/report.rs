//! Tells the server how the jobs stand.

use std::convert::Infallible;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use davkeep_client::Api;
use davkeep_client::hosts::{FileReport, Report};
use tokio::time::{Instant, sleep, sleep_until};

use super::board::{Board, Hook, Slot, Standing};
use crate::failure::{FIRST_DELAY, Failures};
use crate::identity::Identity;

/// A host that loses power is found to be offline after this long.
const HOLD: Duration = Duration::from_secs(110);
const LONGEST_DELAY: Duration = Duration::from_secs(5);
/// A change that takes less than this gets one report, at its end. Until then the server knows by
/// the version that the host is behind.
const BRIEF: Duration = Duration::from_millis(500);
/// These keep a report within the server's limit.
const MAX_ERROR_CHARS: usize = 500;
const MAX_KEPT_BYTES: usize = 16 << 10;

static PROCESS: LazyLock<u32> = LazyLock::new(rand::random);
static SENT: AtomicU64 = AtomicU64::new(0);

pub(super) struct Reporter<'a> {
    pub(super) identity: &'a Identity,
    pub(super) board: &'a Board,
    pub(super) instance: &'a Path,
}

impl Reporter<'_> {
    /// For a pull without `--watch`. The files are in place whether or not this works.
    pub(super) async fn report_once(&self) {
        let report = self.describe(&self.board.borrow());
        if let Err(error) = self.send(&report, Duration::ZERO).await {
            tracing::warn!("{error:#}");
        }
    }

    pub(super) async fn keep_reporting(&self) -> Infallible {
        let mut failures = Failures::new(LONGEST_DELAY);
        let mut connections = self.identity.changes();
        drop(
            self.board
                .subscribe()
                .wait_for(|it| !it.slots.is_empty())
                .await,
        );
        loop {
            let report = self.describe(&self.board.borrow());
            let earliest_next = Instant::now() + FIRST_DELAY;
            let attempt = async {
                match self.send(&report, HOLD).await {
                    Err(error) => sleep(failures.add(&error)).await,
                    Ok(()) => {
                        failures.clear();
                        // A server that is stopping answers at once.
                        sleep_until(earliest_next).await;
                    }
                }
            };
            tokio::select! {
                () = attempt => {}
                () = self.news_after(&report) => {}
                // A renewal waits until the old certificate is no longer in use.
                _ = connections.changed() => {}
            }
        }
    }

    async fn news_after(&self, sent: &Report) {
        let mut board = self.board.subscribe();
        drop(board.wait_for(|now| self.describe(now) != *sent).await);
        let is_at_rest = |now: &Standing| now.slots.values().all(|slot| !is_busy(slot));
        drop(tokio::time::timeout(BRIEF, board.wait_for(is_at_rest)).await);
    }

    async fn send(&self, report: &Report, hold: Duration) -> Result<()> {
        let api: Api = Api::new(self.identity.connection()?);
        let sequence = SENT.fetch_add(1, Ordering::Relaxed);
        let report = Report {
            sequence,
            ..report.clone()
        };
        let sent = api.report(&report, hold).await;
        sent.map_err(|error| self.identity.explain(error))
            .context("cannot report to the server")
    }

    fn describe(&self, standing: &Standing) -> Report {
        let instance = std::path::absolute(self.instance).unwrap_or_default();
        Report {
            agent: env!("CARGO_PKG_VERSION").to_owned(),
            process: *PROCESS,
            sequence: 0,
            instance: instance.display().to_string(),
            error: standing.config_error.as_ref().map(shorten),
            files: standing.slots.values().map(describe_file).collect(),
        }
    }
}

fn describe_file(slot: &Slot) -> FileReport {
    let remote = &slot.job.remote;
    let outcome = slot.outcome.clone().unwrap_or_default();
    let mut kept: Vec<String> = outcome
        .waiting
        .iter()
        .map(|path| format!("{remote}{path}"))
        .collect();
    let is_too_long = kept.iter().map(String::len).sum::<usize>() > MAX_KEPT_BYTES;
    if is_too_long || (outcome.has_copy && !slot.job.is_folder()) {
        kept = vec![remote.clone()];
    }
    FileReport {
        remote: remote.clone(),
        version: outcome.version,
        is_busy: is_busy(slot),
        has_hook: slot.job.hook.is_some(),
        error: slot.errors().next().map(shorten),
        kept,
    }
}

fn is_busy(slot: &Slot) -> bool {
    slot.busy_since.is_some() || slot.wants_turn || matches!(slot.hook, Hook::Due { .. })
}

fn shorten(error: impl AsRef<str>) -> String {
    error.as_ref().chars().take(MAX_ERROR_CHARS).collect()
}
