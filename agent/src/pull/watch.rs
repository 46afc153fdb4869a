//! The loop of `pull --watch`.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use sd_notify::NotifyState;
use tokio::sync::watch::Sender;
use tokio::time::{Instant, sleep, sleep_until};

use super::hook;
use super::job::Job;
use super::mirror::Mirror;
use super::remote::Remote;
use crate::failure::{FIRST_DELAY, Failures, with_jitter};

const LONGEST_DELAY: Duration = Duration::from_secs(15);

/// How far the start has come.
struct Start {
    untried_jobs: usize,
    /// Jobs that have no file yet for a service to start with.
    empty_jobs: usize,
}

struct Follower<'a> {
    remote: &'a Remote,
    job: &'a Job,
    mirror: Mirror<'a>,
    interval: Duration,
}

pub(super) async fn follow_all(remote: &Remote, jobs: &[Job], interval: Duration) -> Infallible {
    let start = Sender::new(Start {
        untried_jobs: jobs.len(),
        empty_jobs: jobs.len(),
    });
    let followers = jobs.iter().map(|job| {
        let follower = Follower {
            remote,
            job,
            mirror: Mirror::new(remote, job),
            interval,
        };
        follower.run(&start)
    });
    join_all(followers).await;
    std::future::pending().await
}

impl Follower<'_> {
    async fn run(mut self, start: &Sender<Start>) -> Infallible {
        let mut pull_failures = Failures::new(LONGEST_DELAY);
        let mut hook_failures = Failures::new(LONGEST_DELAY);
        let mut is_empty = true;
        let mut pulled = self.mirror.pull().await;
        start.send_modify(|start| start.untried_jobs -= 1);
        loop {
            let mut retry = None;
            match &pulled {
                Ok(()) if pull_failures.clear() => {
                    tracing::info!("pulling {} works again", self.job.remote);
                }
                Ok(()) => {}
                Err(error) => retry = Some(pull_failures.add(error)),
            }
            // The hook comes later, because it may wait for a service that waits for us.
            if is_empty && (pulled.is_ok() || self.mirror.has_copy()) {
                is_empty = false;
                start.send_modify(Start::count_filled_job);
            }
            // A service may need several of the files, such as a key and its certificate.
            let mut progress = start.subscribe();
            drop(progress.wait_for(|start| start.untried_jobs == 0).await);

            // While only the hook fails, the file need not be fetched again.
            loop {
                let hook_retry = match hook::run_if_due(self.job).await {
                    Ok(()) => {
                        hook_failures.clear();
                        None
                    }
                    Err(error) => Some(hook_failures.add(&error)),
                };
                let retry = retry.or(hook_retry);
                let has_changed = tokio::select! {
                    () = self.wait_for_change() => true,
                    () = sleep(retry.unwrap_or_default()), if retry.is_some() => false,
                };
                if has_changed || pulled.is_err() || self.mirror.version.is_none() {
                    break;
                }
            }
            pulled = self.mirror.pull().await;
        }
    }

    /// Returns when the server's files or the local ones may have changed.
    async fn wait_for_change(&self) {
        loop {
            let earliest_next = Instant::now() + FIRST_DELAY;
            let is_same = match &self.mirror.version {
                Some(version) => self.remote.hold(&self.job.remote, version).await,
                None => {
                    sleep(self.interval).await;
                    self.mirror.is_current().await
                }
            };
            match is_same {
                // A server that is stopping answers at once.
                Ok(true) if self.mirror.is_intact() => sleep_until(earliest_next).await,
                Ok(_) => return,
                // The next pull finds the cause, and logs it.
                Err(_) => return sleep(with_jitter(FIRST_DELAY)).await,
            }
        }
    }
}

impl Start {
    fn count_filled_job(&mut self) {
        self.empty_jobs -= 1;
        if self.empty_jobs > 0 {
            return;
        }
        tracing::info!("ready");
        if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
            tracing::warn!("cannot tell systemd that the files are there: {error}");
        }
    }
}
