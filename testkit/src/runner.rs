//! Starts the CLI, and keeps all that it prints, logs and stores in the bed's `record` folder.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use davkeep::intercept::Interceptor;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use crate::error::{Error, Result};
use crate::outcome::{Outcome, Request};

const POLL_INTERVAL: Duration = Duration::from_millis(3);

pub(crate) type Env = BTreeMap<OsString, OsString>;

pub(crate) struct Runner {
    program: PathBuf,
    pub(crate) folder: PathBuf,
    env: Mutex<Env>,
    time_limit: Duration,
    keep: bool,
    next_number: AtomicUsize,
    interceptor: Option<Interceptor>,
}

/// A command that is running. Dropping it kills the CLI and every process that the CLI started.
#[must_use]
pub struct Running<'bed> {
    runner: &'bed Runner,
    child: Child,
    deadline: Instant,
    arguments: Vec<String>,
    env: Env,
    /// Each of this command's files in the record is this path with an extension.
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
        interceptor: Option<Interceptor>,
    ) -> Self {
        Self {
            program,
            folder: folder.to_owned(),
            env: env.into(),
            time_limit,
            keep,
            next_number: AtomicUsize::new(0),
            interceptor,
        }
    }

    pub(crate) fn set_env(&self, name: OsString, value: OsString) {
        self.env.lock().insert(name, value);
    }

    /// A new path in the record, without an extension.
    pub(crate) fn next_record_stem(&self, label: &str) -> PathBuf {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let label: String = label.chars().filter(char::is_ascii_alphabetic).collect();
        self.folder.join(format!("record/{number:03}-{label}"))
    }

    pub(crate) fn spawn(&self, arguments: Vec<String>, extra_env: &Env) -> Result<Running<'_>> {
        let stem = self.next_record_stem(arguments.first().map_or("", String::as_str));
        let mut env = self.env.lock().clone();
        env.extend(extra_env.clone());
        env.insert("TF_LOG_PATH".into(), stem.with_extension("log").into());

        let earlier_requests = self
            .interceptor
            .as_ref()
            .map_or(0, |it| Request::all(it).len());
        let mut command = Command::new(&self.program);
        for (name, _) in std::env::vars_os() {
            if would_interfere(&name.to_string_lossy()) {
                command.env_remove(name);
            }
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
        let mut timed_out = false;
        while !timed_out && !self.has_exited()? {
            std::thread::sleep(POLL_INTERVAL);
            timed_out = Instant::now() >= self.deadline;
        }
        self.signal(Signal::KILL);
        let code = self.child.wait()?.code();

        // Later steps overwrite the state, and a secret that was there for one step has leaked.
        let state = self.runner.folder.join("work/terraform.tfstate");
        if state.exists() {
            fs::copy(&state, self.stem.with_extension("tfstate"))
                .map_err(Error::file("copy", &state))?;
        }
        let mut outcome = Outcome::new(
            self.command_line(),
            code,
            self.read_output("stdout")?,
            self.read_output("stderr")?,
            self.rerun_advice()?,
        );
        if let Some(interceptor) = &self.runner.interceptor {
            outcome.requests = Some(Request::all(interceptor).split_off(self.earlier_requests));
        }
        if timed_out {
            let limit = self.runner.time_limit;
            let problem = format!("the command was killed at its time limit of {limit:?}");
            return Err(Error::command(problem, outcome));
        }
        Ok(outcome)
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

    /// Checks without reaping the process, so that its ID still names its group when we kill that.
    /// It fails once the process has been reaped.
    fn has_exited(&self) -> io::Result<bool> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        Ok(waitid(WaitId::Pid(self.pid()), options)?.is_some())
    }

    fn read_output(&self, extension: &str) -> io::Result<String> {
        let bytes = fs::read(self.stem.with_extension(extension))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    fn signal(&self, signal: Signal) {
        // It fails only when no process is left to signal.
        let _ = kill_process_group(self.pid(), signal);
    }

    fn command_line(&self) -> String {
        let mut words = vec![quote_path(&self.runner.program)];
        words.extend(self.arguments.iter().map(|argument| quote(argument)));
        words.join(" ")
    }

    /// Says how to repeat this command by hand. In a kept bed it writes the script that does so.
    fn rerun_advice(&self) -> Result<String> {
        if !self.runner.keep {
            let advice = "Set DAVKEEP_KEEP=1 to keep the working folder, and to see how to run \
                          this by hand.";
            return Ok(advice.to_owned());
        }
        // The script holds the variables. It is kept outside the record, where the leak scan would
        // find them.
        let folder = &self.runner.folder;
        let name = self.stem.file_name().unwrap_or_default();
        let script = folder.join(format!("rerun-{}.sh", name.display()));
        fs::write(&script, self.rerun_script())?;
        Ok(format!(
            "The bed is kept in {}. To run this by hand:\n  sh {}",
            folder.display(),
            quote_path(&script)
        ))
    }

    /// A shell script that starts the server again and repeats this command.
    fn rerun_script(&self) -> String {
        let folder = &self.runner.folder;
        let mut script = format!("cd {} || exit\n", quote_path(&folder.join("work")));
        for (name, value) in &self.env {
            if name != "TF_LOG" && name != "TF_LOG_PATH" {
                let value = quote(&value.to_string_lossy());
                script += &format!("export {}={value}\n", name.display());
            }
        }
        let address = match self.env.get(&OsString::from("REMOTEFS_BASE_URL")) {
            Some(url) => url.to_string_lossy().replace("https://", ""),
            None => String::new(),
        };
        script += &format!(
            "exec davkeep run --root {} --state {} --listen {} -- {}\n",
            quote_path(&folder.join("files")),
            quote_path(&folder.join("state")),
            quote(&address),
            self.command_line()
        );
        script
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        // Once `wait` has reaped the process, its ID may belong to another one.
        let is_reaped = self.has_exited().is_err();
        if !is_reaped {
            self.signal(Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

/// Whether a variable is a setting of the person who runs the tests, which the CLI must not see.
fn would_interfere(name: &str) -> bool {
    let prefixes = ["TF_", "TOFU_", "REMOTEFS_", "XDG_"];
    prefixes.iter().any(|prefix| name.starts_with(prefix))
        || name.to_ascii_uppercase().ends_with("_PROXY")
        || name == "SSH_AUTH_SOCK"
}

fn quote(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

fn quote_path(path: &Path) -> String {
    quote(&path.to_string_lossy())
}
