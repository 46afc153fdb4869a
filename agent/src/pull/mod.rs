//! `davkeep pull`: keeps files on this host the same as on the server.

mod absences;
mod board;
mod command;
mod config;
mod directory;
mod entry;
mod follow;
mod hooks;
mod invitation;
mod job;
mod record;
mod remote;
mod report;
mod staging;
mod validation;
mod watch;

use std::sync::Arc;

use anyhow::Result;

use board::Board;
pub use config::Config;
use entry::{Agent, Entry};
pub use job::JobText;
use remote::Remote;
use report::Reporter;
use validation::OwnFiles;
pub use validation::PROOF;
pub use watch::{Upgraded, watch};

/// Pulls each job once, and then runs the hooks that are due. Returns all failures.
pub async fn once(config: Config) -> Result<Vec<String>> {
    let identity = config.server.identity();
    let agent = Agent {
        remote: Arc::new(Remote::new(identity.clone())?),
        board: Board::default(),
        own: OwnFiles {
            config: config.file.clone(),
            program: std::env::current_exe().ok(),
        },
    };
    if let (Some(identity), Some(invitation)) = (&identity, &config.server.invitation) {
        match invitation::enroll(identity, invitation).await {
            Ok(()) => {}
            Err(error) if identity.is_enrolled() => tracing::warn!("{error:#}"),
            Err(error) => return Err(error),
        }
    }
    for job in &config.jobs {
        // The board has the outcome.
        let _ = Entry::new(&agent, job.for_host(identity.as_ref())?)
            .pull(None)
            .await;
    }
    hooks::run_once(&agent.board).await;
    if let Some(identity) = &identity {
        let (board, instance) = (&agent.board, &config.instance());
        Reporter {
            identity,
            board,
            instance,
        }
        .report_once()
        .await;
    }
    let mut errors = agent.board.borrow().errors();
    errors.dedup();
    Ok(errors)
}
