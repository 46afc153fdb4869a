//! Pulls one job again whenever the server's files or the local ones may have changed.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use http::StatusCode;
use tokio::time::{Instant, sleep, sleep_until};

use super::entry::Entry;
use super::remote::State;
use crate::failure::{FIRST_DELAY, Failures, with_jitter};

const LONGEST_DELAY: Duration = Duration::from_secs(15);
/// With the idle timeout on top, this is how long a dead connection can go unnoticed.
pub(super) const HOLD: Duration = Duration::from_secs(50);
const LOCAL_CHECK_INTERVAL: Duration = Duration::from_secs(15);
/// How long a removal that waits is left alone, at most. It may turn out to be meant.
const LONGEST_RECHECK: Duration = Duration::from_secs(30);
/// The ETags of other servers can miss a change. So after this many polls the content is compared.
const POLLS_PER_COMPARISON: u32 = 12;
/// The same for a file above [`LARGE`].
const POLLS_PER_LARGE_COMPARISON: u32 = 720;
const LARGE: u64 = 1 << 20;

/// A server that cannot hold requests is asked once in each `interval`.
pub(super) async fn follow(mut entry: Entry, interval: Duration) -> Infallible {
    let mut failures = Failures::new(LONGEST_DELAY);
    let mut recheck = FIRST_DELAY;
    let mut listed = None;
    let mut polls: u32 = 0;
    loop {
        let pulled = entry.pull(listed.take()).await;
        let delay = match &pulled {
            Err(error) => Some(failures.add(error)),
            Ok(outcome) => {
                if failures.clear() {
                    tracing::info!("pulling {} works again", entry.job.remote);
                }
                (!outcome.waiting.is_empty()).then_some(recheck)
            }
        };
        let longest = (entry.job.remove_after / 4).clamp(FIRST_DELAY, LONGEST_RECHECK);
        recheck = delay.map_or(FIRST_DELAY, |_| longest.min(recheck * 2));

        let can_poll = pulled.is_ok() && entry.version.is_none();
        tokio::select! {
            next = hold(&entry) => listed = next,
            () = poll(&entry, interval, &mut polls), if can_poll => {}
            () = sleep(delay.unwrap_or_default()), if delay.is_some() => {}
            () = local_edit(&entry), if pulled.is_ok() => {}
            () = nudge(&entry, entry.version.is_none()) => {}
        }
        if can_poll && polls.is_multiple_of(POLLS_PER_COMPARISON) {
            let takes_large = polls.is_multiple_of(POLLS_PER_LARGE_COMPARISON);
            entry
                .copies
                .retain(|_, copy| !takes_large && copy.file.stamp.size() > LARGE);
        }
    }
}

/// Returns the server's next state, or `None` if the next pull must find out what is wrong.
async fn hold(entry: &Entry) -> Option<State> {
    let Some(version) = &entry.version else {
        return std::future::pending().await;
    };
    let remote = &entry.agent.remote;
    loop {
        let earliest_next = Instant::now() + FIRST_DELAY;
        let mut changes = remote.identity().map(|identity| identity.changes());
        let new_connection = async { changes.as_mut()?.changed().await.ok() };
        let held = tokio::select! {
            biased;
            held = remote.next(&entry.job, version, HOLD) => held,
            // A renewal waits until the old certificate is no longer in use.
            Some(()) = new_connection => continue,
        };
        match held {
            Ok(Some(state)) => return Some(state),
            // A server that is stopping answers at once.
            Ok(None) => sleep_until(earliest_next).await,
            Err(_) => {
                sleep(with_jitter(FIRST_DELAY)).await;
                return None;
            }
        }
    }
}

/// Returns when another server may have changed. Until then, nothing is written in the folder.
async fn poll(entry: &Entry, interval: Duration, polls: &mut u32) {
    loop {
        sleep(interval).await;
        *polls = polls.wrapping_add(1);
        if polls.is_multiple_of(POLLS_PER_COMPARISON)
            || !matches!(is_unchanged(entry).await, Ok(true))
        {
            return;
        }
    }
}

async fn is_unchanged(entry: &Entry) -> Result<bool> {
    let remote = &entry.agent.remote;
    let state = remote.list(&entry.job).await?;
    for (path, listed) in &state.files {
        let Some(known) = entry.copies.get(path).and_then(|copy| copy.etag.as_deref()) else {
            return Ok(false);
        };
        if listed.as_deref() != Some(known) {
            let source = entry.job.source_of(path);
            let reply = remote
                .get("HEAD", &source, Some(("if-none-match", known)))
                .await?;
            if reply.status() != StatusCode::NOT_MODIFIED {
                return Ok(false);
            }
        }
    }
    Ok(state.files.len() == entry.copies.len() && state.version.is_none())
}

async fn local_edit(entry: &Entry) {
    sleep(LOCAL_CHECK_INTERVAL).await;
    while entry.is_intact() {
        sleep(LOCAL_CHECK_INTERVAL).await;
    }
}

/// Returns at a SIGHUP. A job that the server cannot wake also returns when another job sees a
/// change, since one apply may have changed both.
async fn nudge(entry: &Entry, follows_others: bool) {
    let mut board = entry.agent.board.subscribe();
    let (hangups, last_change) = {
        let standing = board.borrow();
        (standing.hangups, standing.last_change)
    };
    drop(
        board
            .wait_for(|now| {
                now.hangups != hangups || (follows_others && now.last_change != last_change)
            })
            .await,
    );
    entry.set_busy();
}
