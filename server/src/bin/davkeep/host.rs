//! The commands of a host: `davkeep enroll`, `renew` and `pull`.

use std::io::{Write, stdout};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Result, bail};
use davkeep_agent::identity::{self, Identity};
use davkeep_agent::pull::{self, Config, JobText, Upgraded};
use humantime::format_rfc3339_seconds;
use rustix::process::Signal;
use tracing::level_filters::LevelFilter;

use crate::arguments::{LogFormat, PullFlags};
use crate::log;
use crate::signals::Signals;

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn enroll(invitation: &Path, folder: &Path) -> Result<()> {
    let identity = Identity::new(folder);
    identity.enroll(invitation).await?;
    let certificate = identity.certificate()?;
    // The invitation may have made this identity long ago.
    if let Err(error) = identity::check_not_expired(&certificate) {
        tracing::warn!("{error}");
        return Ok(());
    }
    writeln!(
        stdout(),
        "Enrolled as {}. The certificate lasts until {}.",
        certificate.name.unwrap_or_default(),
        format_rfc3339_seconds(certificate.not_after)
    )?;
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn renew(folder: &Path, force: bool) -> Result<()> {
    let renewal = Identity::new(folder).renew(force).await?;
    if renewal.has_new_authorities {
        writeln!(stdout(), "Updated {}.", folder.join("ca.crt").display())?;
    }
    if renewal.has_new_certificate {
        let end = format_rfc3339_seconds(renewal.certificate.not_after);
        writeln!(stdout(), "Renewed. The certificate lasts until {end}.")?;
    } else {
        let due = format_rfc3339_seconds(identity::due_at(&renewal.certificate));
        writeln!(stdout(), "The certificate is not due until {due}.")?;
    }
    Ok(())
}

/// A signal drops the work, which removes its temporary files and stops its hook.
#[tokio::main(flavor = "current_thread")]
pub(crate) async fn pull(flags: PullFlags) -> Result<ExitCode> {
    if flags.prove {
        return config(flags).map(|_| pull::PROOF.into());
    }
    let mut signals = Signals::listen()?;
    let interval = flags.interval;
    if flags.watch {
        let log = log::start(LogFormat::Text, LevelFilter::INFO, false);
        let stopped = async { while signals.next().await == Signal::HUP {} };
        let Upgraded(program) = tokio::select! {
            outcome = pull::watch(config(flags)?, interval) => outcome?,
            () = stopped => return Ok(ExitCode::SUCCESS),
        };
        tracing::info!("starting the new {}", program.display());
        drop(log);
        let error = Command::new(&program)
            .args(std::env::args_os().skip(1))
            .exec();
        bail!("cannot start the new {}: {error}", program.display());
    }

    log::show_warnings();
    let failures = tokio::select! {
        outcome = pull::once(config(flags)?) => outcome?,
        _ = signals.next() => bail!("interrupted; run it again"),
    };
    if failures.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    failures
        .into_iter()
        .for_each(|failure| log::fatal(&anyhow::Error::msg(failure)));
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
        validate: flags.validate,
        settle: flags.settle,
        timeout: flags.timeout,
        remove_after: flags.remove_after,
        decrypt: Some(!flags.no_decrypt),
        decrypt_with: flags.decrypt_with,
        sealed_only: flags.sealed_only,
    };
    Config::of_flags(flags.identity, job)
}
