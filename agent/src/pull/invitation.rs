//! Enrols with the invitation that the configuration names.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use crate::failure::Failures;
use crate::identity::{Identity, InvitationRefused};

const LONGEST_DELAY: Duration = Duration::from_secs(30);

/// The attempts of a watching agent to use its invitation. Each reads the file again.
pub(super) struct Invitation<'a> {
    identity: &'a Identity,
    /// `None` once there is nothing left to try.
    file: Option<&'a Path>,
    failures: Failures,
    delay: Duration,
}

impl<'a> Invitation<'a> {
    pub(super) fn new(identity: &'a Identity, file: Option<&'a Path>) -> Self {
        Self {
            identity,
            file,
            failures: Failures::new(LONGEST_DELAY),
            delay: Duration::ZERO,
        }
    }

    /// Tries at least once, because a new invitation replaces an old identity.
    pub(super) async fn use_until_enrolled(&mut self) {
        while let Some(file) = self.file {
            self.attempt(file).await;
            if self.identity.is_enrolled() {
                return;
            }
        }
    }

    /// The server may have been down while a host with an old identity got a new invitation.
    pub(super) async fn use_until_answered(&mut self) -> Infallible {
        while let Some(file) = self.file {
            self.attempt(file).await;
        }
        std::future::pending().await
    }

    async fn attempt(&mut self, file: &Path) {
        sleep(self.delay).await;
        let Err(error) = enroll(self.identity, file).await else {
            self.file = None;
            return;
        };
        self.delay = self.failures.add(&error);
        if error.is::<InvitationRefused>() && self.identity.is_enrolled() {
            self.file = None;
        }
    }
}

pub(super) async fn enroll(identity: &Identity, file: &Path) -> Result<()> {
    // An invitation that has been used may be deleted.
    if identity.is_enrolled() && !file.exists() {
        return Ok(());
    }
    identity.enroll(file).await
}
