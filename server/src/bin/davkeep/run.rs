//! `davkeep run`.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use anyhow::Result;
use davkeep::Server;
use rustix::process::{Pid, Signal};
use tokio::process::{Child, Command};
use tracing::level_filters::LevelFilter;

use crate::arguments::{STATE_VARIABLE, ServeFlags};
use crate::serve::apply_flags;
use crate::signals::Signals;
use crate::{log, memory};

/// The exit codes are those that a shell uses.
const EXIT_CANNOT_EXECUTE: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;
const EXIT_SIGNAL_BASE: i32 = 128;

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(flags: ServeFlags, command_line: &[OsString]) -> Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let _log = log::start(flags.log_format, LevelFilter::WARN, false);
    let server = apply_flags(&flags, Server::builder()).start()?;
    tokio::spawn(memory::trim_periodically());

    let program = &command_line[0];
    let mut command = Command::new(program);
    command.args(&command_line[1..]);
    set_environment(&mut command, &server);
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => return Ok(report_spawn_failure(program, &error)),
    };
    loop {
        tokio::select! {
            status = child.wait() => return Ok(exit_code(status?)),
            signal = signals.next() => forward_signal(signal, &child),
        }
    }
}

fn set_environment(command: &mut Command, server: &Server) {
    // Credentials for some other server would clash with ours.
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"REMOTEFS_") {
            command.env_remove(name);
        }
    }
    // Programs differ in which spelling they read first, so both are set.
    let host = host_of(server.url()).unwrap_or_default();
    command.env("NO_PROXY", no_proxy_list("NO_PROXY", "no_proxy", &host));
    command.env("no_proxy", no_proxy_list("no_proxy", "NO_PROXY", &host));

    command.envs(server.connection().env());
    command.env(STATE_VARIABLE, server.state());
}

/// An IPv6 address is returned without its brackets.
fn host_of(url: &str) -> Option<String> {
    let url: http::Uri = url.parse().ok()?;
    Some(url.host()?.trim_matches(['[', ']']).to_owned())
}

/// Adds `host` to the list in `variable`. If that is empty, the list in `fallback` is used.
fn no_proxy_list(variable: &str, fallback: &str, host: &str) -> String {
    let read = |name| std::env::var(name).ok().filter(|list| !list.is_empty());
    match read(variable).or_else(|| read(fallback)) {
        Some(list) if list == "*" => list,
        Some(list) => format!("{list},{host}"),
        None => host.to_owned(),
    }
}

fn report_spawn_failure(program: &OsStr, error: &io::Error) -> ExitCode {
    let program = program.display();
    if error.kind() == ErrorKind::NotFound {
        eprintln!("davkeep: cannot run {program}: it is not installed, or not on PATH");
        ExitCode::from(EXIT_NOT_FOUND)
    } else {
        eprintln!("davkeep: cannot run {program}: {error}");
        ExitCode::from(EXIT_CANNOT_EXECUTE)
    }
}

fn forward_signal(signal: Signal, child: &Child) {
    // The terminal has sent Ctrl-C to the command too. Terraform takes a second one as "abort now".
    if signal == Signal::INT && is_in_foreground() {
        return;
    }
    if let Some(id) = child.id()
        && let Some(pid) = Pid::from_raw(id.cast_signed())
    {
        let _ = rustix::process::kill_process(pid, signal);
    }
}

fn is_in_foreground() -> bool {
    let Ok(terminal) = std::fs::File::open("/dev/tty") else {
        return false;
    };
    rustix::termios::tcgetpgrp(terminal) == Ok(rustix::process::getpgrp())
}

fn exit_code(status: ExitStatus) -> ExitCode {
    let code = match (status.code(), status.signal()) {
        (Some(code), _) => code,
        (None, Some(signal)) => EXIT_SIGNAL_BASE + signal,
        (None, None) => return ExitCode::FAILURE,
    };
    u8::try_from(code).map_or(ExitCode::FAILURE, ExitCode::from)
}
