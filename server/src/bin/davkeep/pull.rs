//! `davkeep pull`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use davkeep_agent::pull::{self, Config, Job, JobText};
use rustix::process::Signal;
use tracing::level_filters::LevelFilter;

use crate::arguments::{LogFormat, PullFlags};
use crate::log;
use crate::signals::Signals;

/// A signal drops the work, which removes its temporary files and stops its hook.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn pull(flags: PullFlags) -> Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let interval = flags.interval;
    if flags.watch {
        let _log = log::start(LogFormat::Text, LevelFilter::INFO, false);
        let stopped = async { while signals.next().await == Signal::HUP {} };
        tokio::select! {
            outcome = pull::watch(config(flags)?, interval) => outcome?,
            () = stopped => {}
        }
        return Ok(ExitCode::SUCCESS);
    }

    log::show_warnings();
    let failures = tokio::select! {
        outcome = pull::once(config(flags)?) => outcome?,
        _ = signals.next() => bail!("interrupted; run it again"),
    };
    if failures.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    failures.iter().for_each(log::fatal);
    Ok(ExitCode::FAILURE)
}

fn config(flags: PullFlags) -> Result<Config> {
    if let Some(file) = &flags.config {
        return Config::read(file);
    }
    let job = JobText {
        remote: flags.remote.unwrap_or_default(),
        local: flags.local.unwrap_or_default(),
        mode: flags.mode,
        owner: flags.owner,
        exec: flags.exec,
        decrypt_with: flags.decrypt_with,
        sealed_only: flags.sealed_only,
    };
    Ok(Config {
        identity: flags.identity,
        invitation: None,
        jobs: vec![Job::new(job, Path::new(""))?],
    })
}
