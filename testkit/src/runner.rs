//! Starts the CLI, and keeps all that it prints, logs and stores in the bed's `record` folder.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group};

use crate::wire::Log;
use crate::{Error, Outcome, Result};

pub(crate) type Env = BTreeMap<OsString, OsString>;

pub(crate) struct Runner {
    program: PathBuf,
    pub(crate) folder: PathBuf,
    env: Mutex<Env>,
    time_limit: Duration,
    keep: bool,
    commands: AtomicUsize,
    requests: Option<Log>,
}

/// A command under way. Dropping it kills the CLI and every process that the CLI started.
#[must_use]
pub struct Running<'bed> {
    runner: &'bed Runner,
    child: Child,
    deadline: Instant,
    arguments: Vec<String>,
    env: Env,
    /// The record's files are this path with an extension each.
    stem: PathBuf,
    earlier_requests: usize,
}

impl Runner {
    pub(crate) fn new(
        program: PathBuf,
        folder: &Path,
        env: Env,
        time_limit: Duration,
        keep: bool,
        requests: Option<Log>,
    ) -> Self {
        Self {
            program,
            folder: folder.to_owned(),
            env: env.into(),
            time_limit,
            keep,
            commands: AtomicUsize::new(0),
            requests,
        }
    }

    pub(crate) fn set_env(&self, name: OsString, value: OsString) {
        self.env
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(name, value);
    }

    /// A new name in the record.
    pub(crate) fn next_stem(&self, label: &str) -> PathBuf {
        let label: String = label.chars().filter(char::is_ascii_alphabetic).collect();
        self.folder.join(format!(
            "record/{:03}-{label}",
            self.commands.fetch_add(1, Ordering::Relaxed)
        ))
    }

    pub(crate) fn spawn(&self, arguments: Vec<String>, extra_env: &Env) -> Result<Running<'_>> {
        let stem = self.next_stem(arguments.first().map_or("", String::as_str));
        let mut env = self
            .env
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        env.extend(extra_env.clone());
        env.insert("TF_LOG_PATH".into(), stem.with_extension("log").into());

        let earlier_requests = self.requests.as_ref().map_or(0, |log| log.since(0).len());
        let mut command = Command::new(&self.program);
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| would_interfere(&name.to_string_lossy()))
        {
            command.env_remove(name);
        }
        let child = command
            .args(&arguments)
            .envs(&env)
            .current_dir(self.folder.join("work"))
            .stdin(Stdio::null())
            .stdout(File::create(stem.with_extension("stdout"))?)
            .stderr(File::create(stem.with_extension("stderr"))?)
            .process_group(0)
            .spawn()
            .map_err(Error::file("run", &self.program))?;
        Ok(Running {
            runner: self,
            child,
            deadline: Instant::now() + self.time_limit,
            arguments,
            env,
            stem,
            earlier_requests,
        })
    }
}

impl Running<'_> {
    /// Waits for the command to end, in success or not.
    pub fn wait(mut self) -> Result<Outcome> {
        // Left unreaped, so that its number still names its group when that is killed.
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let mut in_time = true;
        while in_time
            && rustix::process::waitid(WaitId::Pid(self.pid()), peek)
                .map_err(std::io::Error::from)?
                .is_none()
        {
            std::thread::sleep(Duration::from_millis(3));
            in_time = Instant::now() < self.deadline;
        }
        self.signal(Signal::KILL);
        let code = self.child.wait()?.code();

        // Later steps overwrite the state, and a secret that was there for one step has leaked.
        let state = self.runner.folder.join("work/terraform.tfstate");
        if state.exists() {
            fs::copy(&state, self.stem.with_extension("tfstate"))
                .map_err(Error::file("copy", &state))?;
        }
        let read = |extension: &str| {
            fs::read(self.stem.with_extension(extension))
                .map(|it| String::from_utf8_lossy(&it).into_owned())
        };
        let mut outcome = Outcome::new(
            self.command_line(),
            code,
            read("stdout")?,
            read("stderr")?,
            self.rerun_advice()?,
        );
        outcome.requests = self
            .runner
            .requests
            .as_ref()
            .map(|log| log.since(self.earlier_requests));
        if in_time {
            return Ok(outcome);
        }
        Err(outcome.into_error(format!(
            "the command was killed at its time limit of {:?}",
            self.runner.time_limit
        )))
    }

    /// Presses Ctrl-C, and waits for the CLI to stop.
    pub fn interrupt(self) -> Result<Outcome> {
        self.signal(Signal::INT);
        self.wait()
    }

    /// Kills the CLI and its providers at once, as a power cut would.
    pub fn kill(self) -> Result<Outcome> {
        self.signal(Signal::KILL);
        self.wait()
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    fn signal(&self, signal: Signal) {
        // It fails only when nobody is left to signal.
        let _ = kill_process_group(self.pid(), signal);
    }

    fn command_line(&self) -> String {
        let program = self.runner.program.to_string_lossy();
        [&*program]
            .into_iter()
            .chain(self.arguments.iter().map(String::as_str))
            .map(quote)
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// In a kept bed, writes a script that starts the server again and repeats this command.
    fn rerun_advice(&self) -> Result<String> {
        if !self.runner.keep {
            return Ok("Set DAVKEEP_KEEP=1 to keep the working folder, and to see how to run this by hand.".to_owned());
        }
        // Outside the record: it holds the variables, and the leak scan would find them.
        let script = self.runner.folder.join(format!(
            "rerun-{}.sh",
            self.stem.file_name().unwrap_or_default().display()
        ));
        let inside = |name: &str| quote(&self.runner.folder.join(name).to_string_lossy());
        let mut text = format!("cd {} || exit\n", inside("work"));
        for (name, value) in self
            .env
            .iter()
            .filter(|(name, _)| *name != "TF_LOG" && *name != "TF_LOG_PATH")
        {
            text += &format!(
                "export {}={}\n",
                name.display(),
                quote(&value.to_string_lossy())
            );
        }
        let address = self
            .env
            .get(&OsString::from("REMOTEFS_BASE_URL"))
            .map(|url| url.to_string_lossy().replace("https://", ""));
        let (root, state, listen) = (
            inside("files"),
            inside("state"),
            quote(&address.unwrap_or_default()),
        );
        text += &format!(
            "exec davkeep run --root {root} --state {state} --listen {listen} -- {}\n",
            self.command_line()
        );
        fs::write(&script, text)?;
        Ok(format!(
            "The bed is kept in {}. To run this by hand:\n  sh {}",
            self.runner.folder.display(),
            quote(&script.to_string_lossy())
        ))
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        if rustix::process::waitid(WaitId::Pid(self.pid()), peek).is_ok() {
            self.signal(Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

/// Settings of the person who runs the tests.
fn would_interfere(name: &str) -> bool {
    ["TF_", "TOFU_", "REMOTEFS_", "XDG_"]
        .iter()
        .any(|prefix| name.starts_with(prefix))
        || name.to_ascii_uppercase().ends_with("_PROXY")
        || name == "SSH_AUTH_SOCK"
}

fn quote(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}
