//! `davkeep serve`, `davkeep run` and `davkeep check`.

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use anyhow::{Context, Result};
use davkeep::{Builder, Server};
use rustix::process::{Pid, Resource, Rlimit, Signal};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

use crate::arguments::{STATE_VARIABLE, ServeFlags};
use crate::{log, memory};

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn serve(flags: ServeFlags) -> Result<ExitCode> {
    // Before the start, so that a signal sent on seeing the ready file stops us cleanly.
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let mut hangup = signal(SignalKind::hangup())?;
    let _log = log::start(flags.log_format, LevelFilter::INFO, !flags.no_access_log);
    raise_descriptor_limit();
    let defaults = Server::builder()
        .root("files")
        .state(flags.state.folder()?)
        .listen("127.0.0.1:8443");
    let server = apply(&flags, defaults).start()?;
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
        tracing::warn!("cannot tell systemd that the server is ready: {error}");
    }
    tokio::spawn(memory::give_back());

    let state = match flags
        .state
        .state
        .clone()
        .or_else(|| flags.state.inherited())
    {
        Some(_) => format!(
            " --state {}",
            shlex::try_quote(&server.state().to_string_lossy())?
        ),
        None => String::new(),
    };
    let (root, url) = (server.root().display(), server.url());
    let boot = server
        .connection()
        .boot_url
        .as_ref()
        .map(|url| format!(", and boot links at {url}"))
        .unwrap_or_default();
    // Nobody reading the greeting is no reason to stop serving.
    let _ = writeln!(
        std::io::stdout(),
        "Serving {root} at {url}{boot}\nNext, in another shell: eval \"$(davkeep env{state})\""
    );

    loop {
        tokio::select! {
            // The server logs a configuration that it cannot use.
            _ = hangup.recv() => drop(server.reload()),
            _ = terminate.recv() => return Ok(ExitCode::SUCCESS),
            _ = interrupt.recv() => return Ok(ExitCode::SUCCESS),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(flags: ServeFlags, command: &[OsString]) -> Result<ExitCode> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let mut hangup = signal(SignalKind::hangup())?;
    let _log = log::start(flags.log_format, LevelFilter::WARN, false);
    let server = apply(&flags, Server::builder()).start()?;
    tokio::spawn(memory::give_back());

    let mut child = tokio::process::Command::new(&command[0]);
    // Credentials for some other server would clash with ours.
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"REMOTEFS_"))
    {
        child.env_remove(name);
    }
    child.envs(proxy_exemptions(server.url()));
    let mut child = match child
        .args(&command[1..])
        .envs(server.connection().env())
        .env(STATE_VARIABLE, server.state())
        .spawn()
    {
        Ok(child) => child,
        Err(error) => {
            let missing = error.kind() == ErrorKind::NotFound;
            let cause = if missing {
                "it is not installed, or not on PATH".to_owned()
            } else {
                error.to_string()
            };
            eprintln!("davkeep: cannot run {}: {cause}", command[0].display());
            return Ok(ExitCode::from(if missing { 127 } else { 126 }));
        }
    };
    let status = loop {
        let received = tokio::select! {
            status = child.wait() => break status?,
            _ = terminate.recv() => Signal::TERM,
            _ = hangup.recv() => Signal::HUP,
            _ = interrupt.recv() => Signal::INT,
        };
        // The terminal sent Ctrl-C to the command too, and Terraform takes a second one as "abort now".
        if !(received == Signal::INT && in_foreground())
            && let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed()))
        {
            let _ = rustix::process::kill_process(pid, received);
        }
    };
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code
        .and_then(|code| u8::try_from(code).ok())
        .map_or(ExitCode::FAILURE, ExitCode::from))
}

pub(crate) fn check(flags: &ServeFlags, for_reload: bool) -> Result<()> {
    let config = flags
        .config
        .as_ref()
        .context("name the file to check, with --config FILE")?;
    raise_descriptor_limit();
    if for_reload {
        apply(flags, Server::builder().state(flags.state.folder()?)).check_reload()?;
    } else {
        apply(flags, Server::builder()).check()?;
    }
    Ok(writeln!(std::io::stdout(), "{} is good", config.display())?)
}

fn apply(flags: &ServeFlags, mut builder: Builder) -> Builder {
    if let Some(root) = &flags.root {
        builder = builder.root(root);
    }
    if let Some(state) = &flags.state.state {
        builder = builder.state(state);
    }
    if let Some(address) = &flags.listen {
        builder = builder.listen(address);
    }
    if let Some(url) = &flags.url {
        builder = builder.url(url);
    }
    if let Some(address) = &flags.boot_listen {
        builder = builder.boot_listen(address);
    }
    if let Some(url) = &flags.boot_url {
        builder = builder.boot_url(url);
    }
    if let Some(path) = &flags.config {
        builder = builder.config(path);
    }
    if let Some(path) = &flags.ready_file {
        builder = builder.ready_file(path);
    }
    builder.fsync(!flags.no_fsync)
}

/// The usual soft limit of 1,024 is less than the connections that we allow.
fn raise_descriptor_limit() {
    let limit = rustix::process::getrlimit(Resource::Nofile);
    // Where that is refused, the listener admits fewer connections.
    let _ = rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit {
            current: limit.maximum,
            ..limit
        },
    );
}

fn in_foreground() -> bool {
    std::fs::File::open("/dev/tty")
        .is_ok_and(|tty| rustix::termios::tcgetpgrp(tty) == Ok(rustix::process::getpgrp()))
}

/// The two spellings of `NO_PROXY`, with the host of `url` added. Programs differ in which one they read first.
fn proxy_exemptions(url: &str) -> [(&'static str, String); 2] {
    let host = url
        .parse::<http::Uri>()
        .ok()
        .and_then(|url| Some(url.host()?.trim_matches(['[', ']']).to_owned()));
    let host = host.unwrap_or_default();
    let read = |name| std::env::var(name).ok().filter(|list| !list.is_empty());
    [("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")].map(|(name, other)| {
        match read(name).or_else(|| read(other)) {
            Some(all) if all == "*" => (name, all),
            Some(list) => (name, format!("{list},{host}")),
            None => (name, host.clone()),
        }
    })
}
