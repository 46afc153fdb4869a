//! The `davkeep` command.

mod arguments;
mod certificates;
mod link;
mod log;
mod serve;

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use davkeep::Connection;

use crate::arguments::{Arguments, Command, StateFlag};

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Serve(flags) => serve::serve(flags),
        Command::Run { flags, command } => serve::run(flags, &command),
        Command::Env(state) => env(&state),
        Command::Link(flags) => link::link(flags).map(|()| ExitCode::SUCCESS),
        Command::Links { state, command } => {
            state.folder().and_then(|it| link::links(command, &it)).map(|()| ExitCode::SUCCESS)
        }
        Command::Cert { state, command } => {
            state.folder().and_then(|it| certificates::cert(command, &it)).map(|()| ExitCode::SUCCESS)
        }
        Command::Ca { state, command } => {
            state.folder().and_then(|it| certificates::ca(command, &it)).map(|()| ExitCode::SUCCESS)
        }
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("davkeep: {error:#}");
        ExitCode::FAILURE
    })
}

fn env(state: &StateFlag) -> Result<ExitCode> {
    for (name, value) in Connection::to_running(&state.folder()?)?.env() {
        let value = shlex::bytes::try_quote(value.as_bytes())?;
        std::io::stdout().write_all(&[b"export ", name.as_bytes(), b"=", &value, b"\n"].concat())?;
    }
    Ok(ExitCode::SUCCESS)
}
