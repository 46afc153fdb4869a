//! `davkeep serve` and `davkeep check`.

use std::io::{self, Write, stdout};

use anyhow::{Context, Result};
use davkeep::{Builder, Server};
use rustix::process::{Resource, Signal};
use sd_notify::NotifyState;
use tracing::level_filters::LevelFilter;

use crate::arguments::{ServeFlags, StateFlag, TestFlag};
use crate::log;
use crate::signals::Signals;

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn serve(flags: ServeFlags, test: &TestFlag, exit_with_stdin: bool) -> Result<()> {
    // This comes first, so that a signal that is sent as soon as the ready file appears stops the
    // server cleanly.
    let mut signals = Signals::listen()?;
    let _log = log::start(flags.log_format, LevelFilter::INFO, !flags.no_access_log);
    raise_descriptor_limit();
    let is_test = test.is_test;
    let defaults = if is_test {
        Server::builder()
    } else {
        let state = flags.state.folder()?;
        Server::builder()
            .root("files")
            .state(state)
            .listen("127.0.0.1:8443")
    };
    let server = apply_flags(&flags, apply_test_flags(test, defaults)).start()?;
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
        tracing::warn!("cannot tell systemd that the server is ready: {error}");
    }

    let first_words = if is_test {
        serde_json::to_string(server.connection())?
    } else {
        greeting(&server, &flags.state)?
    };
    // The server keeps serving even if nobody reads its output.
    let _ = writeln!(stdout(), "{first_words}");

    let reload_until_stopped = async {
        while signals.next().await == Signal::HUP {
            // The server logs a configuration that it cannot use.
            let _ = server.reload();
        }
    };
    tokio::select! {
        () = reload_until_stopped => {}
        () = end_of_stdin(), if exit_with_stdin => {}
    }
    Ok(())
}

async fn end_of_stdin() {
    let (sender, closed) = tokio::sync::oneshot::channel::<()>();
    // Tokio's own reader of standard input would keep the program from ending at a signal.
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        drop(sender);
    });
    let _ = closed.await;
}

pub(crate) fn check(flags: &ServeFlags, for_reload: bool) -> Result<()> {
    let config = flags
        .config
        .as_ref()
        .context("name the file to check, with --config FILE")?;
    raise_descriptor_limit();
    if for_reload {
        let defaults = Server::builder().state(flags.state.folder()?);
        apply_flags(flags, defaults).check_reload()?;
    } else {
        apply_flags(flags, Server::builder()).check()?;
    }
    writeln!(stdout(), "{} is good", config.display())?;
    Ok(())
}

pub(crate) fn apply_test_flags(flags: &TestFlag, mut builder: Builder) -> Builder {
    if let Some(login) = &flags.login {
        let (name, password) = login.split_once(':').unwrap_or_default();
        builder = builder.login(name, password);
    }
    if flags.is_test {
        builder.test_mode()
    } else {
        builder
    }
}

pub(crate) fn apply_flags(flags: &ServeFlags, mut builder: Builder) -> Builder {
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
    if let Some(address) = &flags.local_listen {
        builder = builder.local_listen(address);
    }
    if let Some(path) = &flags.config {
        builder = builder.config(path);
    }
    if let Some(path) = &flags.ready_file {
        builder = builder.ready_file(path);
    }
    builder.fsync(!flags.no_fsync)
}

fn greeting(server: &Server, state_flag: &StateFlag) -> Result<String> {
    let mut serving = format!("Serving {} at {}", server.root().display(), server.url());
    if let Some(boot_url) = &server.connection().boot_url {
        serving += &format!(", and boot links at {boot_url}");
    }
    if let Some(local_url) = &server.connection().local_url {
        serving +=
            &format!("\nFor a browser: {local_url}, with the login that `davkeep env` prints");
    }
    let mut env_command = "davkeep env".to_owned();
    if state_flag.state.is_some() || state_flag.inherited().is_some() {
        let state = server.state().to_string_lossy();
        env_command += &format!(" --state {}", shlex::try_quote(&state)?);
    }
    Ok(format!(
        "{serving}\nNext, in another shell: eval \"$({env_command})\""
    ))
}

/// The usual soft limit of 1,024 is less than the number of connections that the server allows.
fn raise_descriptor_limit() {
    let mut limit = rustix::process::getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // If this is refused, the listener admits fewer connections.
    let _ = rustix::process::setrlimit(Resource::Nofile, limit);
}
