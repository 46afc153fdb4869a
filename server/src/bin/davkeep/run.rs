//! `davkeep run`.

use std::ffi::OsStr;
use std::io::{self, ErrorKind, IsTerminal, stderr};
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::Result;
use davkeep::{Builder, Error, Server};
use rustix::process::{Pid, Signal};
use sha2::{Digest, Sha256};
use tokio::process::{Child, Command};
use tracing::level_filters::LevelFilter;

use crate::arguments::{RunFlags, STATE_VARIABLE, ServeFlags};
use crate::serve::{apply_flags, apply_test_flags};
use crate::signals::Signals;
use crate::{log, supervise};

/// They lie below the ports that systems give to outgoing connections.
const STABLE_PORTS: Range<u16> = 20_000..32_000;
const SPARE_PORTS: u16 = 8;
const PARENT_INTERVAL: Duration = Duration::from_millis(100);
/// The exit codes are those that a shell uses.
const EXIT_CANNOT_EXECUTE: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;
const EXIT_SIGNAL_BASE: i32 = 128;

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(flags: RunFlags) -> Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let parent = rustix::process::getppid();
    let logs_requests = flags.access_log && !flags.serve.no_access_log;
    let _log = log::start(flags.serve.log_format, LevelFilter::WARN, logs_requests);
    let mut builder = apply_test_flags(&flags.test, Server::builder());
    if let Some(folder) = &flags.keep_uploads {
        builder = builder.keep_uploads(folder);
    }
    let server = start(&flags.serve, apply_flags(&flags.serve, builder))?;
    if flags.serve.root.is_none() && !flags.test.is_test && stderr().is_terminal() {
        tracing::warn!("the files are deleted when the command ends; give --root to keep them");
    }

    let (command, _descendants) = supervise::command(&flags.command)?;
    let mut command = Command::from(command);
    set_environment(&mut command, &server);
    let mut child = match command.kill_on_drop(true).spawn() {
        Ok(child) => child,
        Err(error) => return Ok(report_spawn_failure(&flags.command[0], &error)),
    };
    loop {
        tokio::select! {
            status = child.wait() => return Ok(exit_code(status?)),
            signal = signals.next() => forward_signal(signal, &child),
            () = end_of(parent), if flags.test.is_test => return Ok(ExitCode::FAILURE),
        }
    }
}

/// A root that stays gets a port that stays, because saved plans and state hold its URL.
fn start(flags: &ServeFlags, builder: Builder) -> Result<Server> {
    if let (Some(root), None) = (&flags.root, &flags.listen) {
        // The root may not exist yet, and must get the same port once it does.
        let root: PathBuf = std::path::absolute(root)?.components().collect();
        let digest = Sha256::digest(root.as_os_str().as_encoded_bytes());
        let first = STABLE_PORTS.start
            + u16::from_be_bytes([digest[0], digest[1]]) % (STABLE_PORTS.end - STABLE_PORTS.start);
        for port in first..first + SPARE_PORTS {
            let address = format!("127.0.0.1:{port}");
            match builder.clone().listen(&address).start() {
                Err(Error::Listen { address: taken, .. }) if taken == address => {}
                started => return Ok(started?),
            }
        }
    }
    Ok(builder.start()?)
}

/// Linux can signal the death of a parent, but it also does so when only one of its threads ends.
async fn end_of(parent: Option<Pid>) {
    while rustix::process::getppid() == parent {
        tokio::time::sleep(PARENT_INTERVAL).await;
    }
}

fn set_environment(command: &mut Command, server: &Server) {
    // Credentials for some other server would clash with ours.
    for (name, _) in std::env::vars_os() {
        let starts_with = |start: &[u8]| name.as_encoded_bytes().starts_with(start);
        if starts_with(b"REMOTEFS_") || starts_with(b"DAVKEEP_LOCAL_") {
            command.env_remove(name);
        }
    }
    // Programs differ in which spelling they read first, so both are set.
    let urls = [Some(server.url()), server.connection().local_url.as_deref()];
    let mut hosts: Vec<String> = urls.into_iter().flatten().filter_map(host_of).collect();
    hosts.dedup();
    let host = hosts.join(",");
    command.env("NO_PROXY", no_proxy_list("NO_PROXY", "no_proxy", &host));
    command.env("no_proxy", no_proxy_list("no_proxy", "NO_PROXY", &host));

    command.envs(server.connection().env());
    command.envs(server.connection().local_env());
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

pub(crate) fn report_spawn_failure(program: &OsStr, error: &io::Error) -> ExitCode {
    let program = program.display();
    if error.kind() == ErrorKind::NotFound {
        eprintln!("davkeep: cannot run {program}: it is not installed, or not on PATH");
        ExitCode::from(EXIT_NOT_FOUND)
    } else {
        eprintln!("davkeep: cannot run {program}: {error}");
        ExitCode::from(EXIT_CANNOT_EXECUTE)
    }
}

pub(crate) fn exit_code(status: ExitStatus) -> ExitCode {
    let code = match (status.code(), status.signal()) {
        (Some(code), _) => code,
        (None, Some(signal)) => EXIT_SIGNAL_BASE + signal,
        (None, None) => return ExitCode::FAILURE,
    };
    u8::try_from(code).map_or(ExitCode::FAILURE, ExitCode::from)
}
