//! The `davkeep` command.

mod arguments;
mod certificates;
mod link;
mod log;
mod memory;
mod serve;

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use davkeep::Connection;

use crate::arguments::{Arguments, Command, STATE_VARIABLE, StateFlag};

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    if !matches!(command, Command::Serve(_) | Command::Run { .. }) {
        log::show_warnings();
    }
    let outcome = match command {
        Command::Serve(flags) => serve::serve(flags),
        Command::Run { flags, command } => serve::run(flags, &command),
        Command::Check { flags, for_reload } => {
            serve::check(&flags, for_reload).map(|()| ExitCode::SUCCESS)
        }
        Command::Env(state) => env(&state),
        Command::Link(flags) => link::link(flags).map(|()| ExitCode::SUCCESS),
        Command::Links { state, command } => state
            .folder()
            .and_then(|it| link::links(command, &it))
            .map(|()| ExitCode::SUCCESS),
        Command::Cert { state, command } => {
            certificates::cert(command, &state).map(|()| ExitCode::SUCCESS)
        }
        Command::Ca { state, command } => state
            .folder()
            .and_then(|it| certificates::ca(command, &it))
            .map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        log::fatal(&error);
        ExitCode::FAILURE
    })
}

fn env(state: &StateFlag) -> Result<ExitCode> {
    let folder = state.folder()?;
    let variables = Connection::to_running(&folder)?.env();
    for (name, value) in variables
        .into_iter()
        .chain([(STATE_VARIABLE, folder.canonicalize()?.into())])
    {
        let value = shlex::bytes::try_quote(value.as_bytes())?;
        std::io::stdout()
            .write_all(&[b"export ", name.as_bytes(), b"=", &value, b"\n"].concat())?;
    }
    Ok(ExitCode::SUCCESS)
}
