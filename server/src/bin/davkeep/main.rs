//! The `davkeep` command.

mod admin;
#[cfg(target_env = "musl")]
mod allocator;
mod arguments;
mod certificates;
mod delivery;
mod examples;
mod host;
mod link;
mod log;
mod records;
mod run;
mod serve;
mod signals;
mod supervise;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::arguments::{Arguments, Command};

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    #[cfg(target_env = "musl")]
    if matches!(command, Command::Serve { .. } | Command::Run(_)) {
        allocator::keep_returning_memory();
    }
    // The commands that keep running set up a log of their own.
    if !matches!(
        command,
        Command::Serve { .. } | Command::Run(_) | Command::Pull(_)
    ) {
        log::show_warnings();
    }
    match execute(command) {
        Ok(code) => code,
        Err(error) => {
            log::fatal(&error);
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> Result<ExitCode> {
    match command {
        Command::Run(flags) => return run::run(flags),
        Command::Supervise(flags) => return supervise::supervise(&flags),
        Command::Serve {
            flags,
            test,
            exit_with_stdin,
        } => serve::serve(flags, &test, exit_with_stdin)?,
        Command::Check { flags, for_reload } => serve::check(&flags, for_reload)?,
        Command::Env(state) => admin::env(&state.folder()?)?,
        Command::Health(state) => admin::health(&state.folder()?)?,
        Command::Hosts(flags) => delivery::hosts(flags)?,
        Command::Link(flags) => link::link(flags)?,
        Command::Links { state, command } => link::links(command, &state.folder()?)?,
        Command::Cert { state, command } => certificates::cert(command, &state)?,
        Command::Ca { state, command } => certificates::ca(command, &state.folder()?)?,
        Command::History(flags) => records::history(&flags)?,
        Command::Restore {
            path,
            version,
            state,
        } => records::restore(path, version, &state.folder()?)?,
        Command::Audit(flags) => records::audit(flags)?,
        Command::Enroll {
            invitation,
            identity,
        } => host::enroll(&invitation, &identity)?,
        Command::Renew { identity, force } => host::renew(&identity, force)?,
        Command::Pull(flags) => return host::pull(flags),
    }
    Ok(ExitCode::SUCCESS)
}
