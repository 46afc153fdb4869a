//! `davkeep pull`: keeps files on this host the same as on the server.

mod config;
mod directory;
mod hook;
mod invitation;
mod job;
mod mirror;
mod receive;
mod record;
mod remote;
mod staging;
mod watch;

use std::time::Duration;

use anyhow::Result;

pub use config::Config;
use invitation::Invitation;
pub use job::{Job, JobText};
use mirror::Mirror;
use remote::Remote;

use crate::identity::Identity;

/// Pulls each job once, and then runs the hooks that are due. Returns all failures.
pub async fn once(mut config: Config) -> Result<Vec<anyhow::Error>> {
    let identity = prepare(&mut config)?;
    let remote = Remote::new(identity.clone())?;
    if let (Some(identity), Some(invitation)) = (&identity, &config.invitation) {
        match invitation::enroll(identity, invitation).await {
            Ok(()) => {}
            Err(error) if identity.is_enrolled() => tracing::warn!("{error:#}"),
            Err(error) => return Err(error),
        }
    }
    let mut failures = Vec::new();
    for job in &config.jobs {
        failures.extend(Mirror::new(&remote, job).pull().await.err());
    }
    for job in &config.jobs {
        failures.extend(hook::run_if_due(job).await.err());
    }
    Ok(failures)
}

/// Pulls each change, and keeps the certificate renewed. It returns only if it cannot start.
///
/// A server that cannot hold requests is asked once in each `interval`.
pub async fn watch(mut config: Config, interval: Duration) -> Result<()> {
    let identity = prepare(&mut config)?;
    let remote = Remote::new(identity.clone())?;
    let Some(identity) = identity else {
        match watch::follow_all(&remote, &config.jobs, interval).await {}
    };
    let mut invitation = Invitation::new(&identity, config.invitation.as_deref());
    invitation.use_until_enrolled().await;
    tokio::select! {
        never = invitation.use_until_answered() => match never {},
        never = identity.keep_renewed() => match never {},
        never = watch::follow_all(&remote, &config.jobs, interval) => match never {},
    }
}

/// Checks what can be checked at the start, and gives each job the host's own key.
fn prepare(config: &mut Config) -> Result<Option<Identity>> {
    let identity = config.identity.as_deref().map(Identity::new);
    if let (Some(identity), None) = (&identity, &config.invitation) {
        identity.check_enrolled()?;
    }
    for job in &mut config.jobs {
        receive::keys(job)?;
        job.keys
            .extend(identity.as_ref().map(Identity::age_key_path));
    }
    Ok(identity)
}
