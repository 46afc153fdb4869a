//! Starts the CLI, and keeps all that it prints, logs and stores in the bed's `record` folder.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use davkeep::intercept::Interceptor;
use parking_lot::Mutex;
use rustix::process::Signal;

use crate::cli::installed_providers;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::listen::{Launch, REATTACH, Relay, Secrets};
use crate::outcome::{Outcome, Request};

const POLL_INTERVAL: Duration = Duration::from_millis(3);

pub(crate) type Env = BTreeMap<OsString, OsString>;

pub(crate) struct Runner {
    program: PathBuf,
    pub(crate) folder: PathBuf,
    env: Mutex<Env>,
    pub(crate) settings: Settings,
    next_number: AtomicUsize,
    interceptor: Option<Interceptor>,
    pub(crate) relay: Option<Relay>,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) time_limit: Duration,
    pub(crate) keep: bool,
    /// The CLI gets the user's own environment, so that real providers can log in.
    pub(crate) is_for_user: bool,
    /// Each rise of this number is passed on to a running command as Ctrl-C.
    pub(crate) interrupts: Arc<AtomicUsize>,
}

/// A command that is running. Dropping it kills the CLI and every process that the CLI started.
#[must_use]
pub struct Running<'bed> {
    runner: &'bed Runner,
    child: Child,
    group: Group,
    deadline: Instant,
    interrupts: usize,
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
        settings: Settings,
        interceptor: Option<Interceptor>,
        relay: Option<Relay>,
    ) -> Self {
        Self {
            program,
            folder: folder.to_owned(),
            env: env.into(),
            settings,
            next_number: AtomicUsize::new(0),
            interceptor,
            relay,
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

    /// Returns a maker of commands that run in `group`, in the working folder and the bed's environment.
    pub(crate) fn commands(
        &self,
        extra_env: &Env,
        group: &Group,
    ) -> impl Fn(&Path) -> Command + Send + Sync + use<> {
        let mut env = self.env.lock().clone();
        env.extend(extra_env.clone());
        let (work, group, is_for_user) = (
            self.folder.join("work"),
            group.id(),
            self.settings.is_for_user,
        );
        move |program| {
            let mut command = Command::new(program);
            for (name, _) in std::env::vars_os() {
                if would_interfere(&name.to_string_lossy(), is_for_user) {
                    command.env_remove(name);
                }
            }
            command
                .envs(&env)
                .current_dir(&work)
                .stdin(Stdio::null())
                .process_group(group);
            command
        }
    }

    /// Has the relay offer a provider that `init` is not to install.
    pub(crate) fn offer(&self, address: &str, binary: PathBuf) -> Result {
        let (relay, group) = (self.relay.as_ref().expect("the bed listens"), Group::new()?);
        let command = Arc::new(self.commands(&Env::new(), &group));
        relay.set_launch(Launch {
            command,
            log: self.folder.join("record/providers.log"),
        });
        relay.add(address, binary)
    }

    pub(crate) fn spawn(&self, arguments: Vec<String>, extra_env: &Env) -> Result<Running<'_>> {
        let stem = self.next_record_stem(arguments.first().map_or("", String::as_str));
        let mut env = self.env.lock().clone();
        env.extend(extra_env.clone());
        let earlier_requests = self
            .interceptor
            .as_ref()
            .map_or(0, |it| Request::all(it).len());
        let group = Group::new()?;
        let commands = self.commands(extra_env, &group);
        let mut command = commands(&self.program);
        if let Some(relay) = &self.relay {
            relay.set_launch(Launch {
                command: Arc::new(commands),
                log: stem.with_extension("provider.log"),
            });
            command.env(REATTACH, self.listen(relay, &arguments, &env, &group)?);
        }
        let interrupts = self.settings.interrupts.load(Ordering::Relaxed);
        let child = command
            .args(&arguments)
            .env("TF_LOG_PATH", stem.with_extension("log"))
            .stdout(File::create(stem.with_extension("stdout"))?)
            .stderr(File::create(stem.with_extension("stderr"))?)
            .spawn()
            .map_err(Error::file("run", &self.program))?;
        Ok(Running {
            runner: self,
            child,
            group,
            deadline: Instant::now() + self.settings.time_limit,
            interrupts,
            arguments,
            env,
            stem,
            earlier_requests,
        })
    }

    /// Prepares the relay for a command, and returns the value of [`REATTACH`].
    fn listen(
        &self,
        relay: &Relay,
        arguments: &[String],
        env: &Env,
        group: &Group,
    ) -> Result<String> {
        let work = self.folder.join("work");
        let variable = |name: &str| {
            let inherited = std::env::var_os(name).filter(|_| self.settings.is_for_user);
            env.get(OsStr::new(name)).cloned().or(inherited)
        };
        Secrets(relay.heard()).note_variables(&work, arguments, variable)?;
        let installed = installed_providers(&work);
        if arguments.first().is_some_and(|command| command == "init") {
            return Ok(relay.reattach(group.id(), |address| !installed.contains_key(address)));
        }
        for (address, binary) in installed
            .into_iter()
            .filter(|(address, _)| !relay.has(address))
        {
            relay.add(&address, binary)?;
        }
        Ok(relay.reattach(group.id(), |_| true))
    }
}

impl Running<'_> {
    /// Waits for the command to end, in success or not.
    pub fn wait(mut self) -> Result<Outcome> {
        let mut timed_out = false;
        while !timed_out && self.child.try_wait()?.is_none() {
            std::thread::sleep(POLL_INTERVAL);
            timed_out = Instant::now() >= self.deadline;
            if self.runner.settings.interrupts.load(Ordering::Relaxed) > self.interrupts {
                self.interrupts += 1;
                self.group.signal(Signal::INT);
            }
        }
        self.group.signal(Signal::KILL);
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
            let limit = self.runner.settings.time_limit;
            let problem = format!("the command was killed at its time limit of {limit:?}");
            return Err(Error::command(problem, outcome));
        }
        Ok(outcome)
    }

    /// Presses Ctrl-C, and waits for the CLI to stop.
    pub fn interrupt(self) -> Result<Outcome> {
        self.group.signal(Signal::INT);
        self.wait()
    }

    /// Kills the CLI and its providers at once, as a power cut would.
    pub fn kill(self) -> Result<Outcome> {
        self.group.signal(Signal::KILL);
        self.wait()
    }

    fn read_output(&self, extension: &str) -> io::Result<String> {
        let bytes = fs::read(self.stem.with_extension(extension))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn command_line(&self) -> String {
        let mut words = vec![quote_path(&self.runner.program)];
        words.extend(self.arguments.iter().map(|argument| quote(argument)));
        words.join(" ")
    }

    /// Says how to repeat this command by hand. In a kept bed it writes the script that does so.
    fn rerun_advice(&self) -> Result<String> {
        if !self.runner.settings.keep {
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
            if name != "TF_LOG" {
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
        self.group.signal(Signal::KILL);
        let _ = self.child.wait();
    }
}

/// Whether a variable is a setting of the person who runs the tests, which the CLI must not see.
fn would_interfere(name: &str, is_for_user: bool) -> bool {
    if is_for_user {
        let prefixes = [
            "TF_CLI_ARGS",
            "TF_CLOUD_",
            "TF_DATA_DIR",
            "TF_LOG",
            "TF_WORKSPACE",
            REATTACH,
            "REMOTEFS_",
            "DAVKEEP_STATE",
        ];
        return prefixes.iter().any(|prefix| name.starts_with(prefix));
    }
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
