//! A test bed: its settings, its start, and the steps that it runs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use tempfile::TempDir;
use walkdir::{DirEntry, WalkDir};

use crate::cli::{self, Cli, LocalProvider, find_program};
use crate::error::{Error, Result, indented_lines};
use crate::leaks::{Leak, Scan, Secret};
use crate::outcome::Outcome;
use crate::plan::Plan;
use crate::runner::{Env, Runner};
use crate::server::TestServer;
use crate::state::State;
use crate::step::Step;
use crate::wire::Wire;

const REMOTEFS_SOURCE: &str = "terraform.local/davkeep/remotefs";

/// A server, a throwaway working folder, and a real CLI to run in it. Dropping it cleans up all
/// three.
///
/// Steps take their variables as pairs: `bed.apply([("round", "2")])`, or `bed.apply([])`.
pub struct Bed {
    cli: Cli,
    runner: Runner,
    server: TestServer,
    _folder: TempDir,
}

impl Bed {
    /// The CLI that this bed runs.
    pub fn cli(&self) -> &Cli {
        &self.cli
    }

    /// The server that `REMOTEFS_*` points at.
    pub fn server(&self) -> &TestServer {
        &self.server
    }

    /// The proxy between the provider and the server.
    ///
    /// # Panics
    /// Unless the bed was built with [`intercept`](crate::Builder::intercept).
    #[track_caller]
    pub fn wire(&self) -> &Wire {
        self.server
            .wire
            .as_ref()
            .expect("only a bed built with `intercept()` has a wire")
    }

    /// A path in the working folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.runner.folder.join("work").join(name)
    }

    /// Writes a file into the working folder.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result {
        let path = self.path(name);
        fs::write(&path, content).map_err(Error::file("write", &path))
    }

    /// Copies another scenario over the working folder, as an edit of the configuration.
    pub fn overlay(&self, scenario: impl AsRef<Path>) -> Result {
        copy_scenario(scenario.as_ref(), &self.path(""))
    }

    /// Sets a variable for every later step that does not set it itself.
    pub fn set_var(&self, name: &str, value: impl Into<OsString>) -> &Self {
        self.set_env(format!("TF_VAR_{name}"), value)
    }

    /// Sets an environment variable for every later step.
    pub fn set_env(&self, name: impl Into<OsString>, value: impl Into<OsString>) -> &Self {
        self.runner.set_env(name.into(), value.into());
        self
    }

    /// A step that takes options and expectations before it runs.
    pub fn step<'a>(&self, vars: impl IntoIterator<Item = (&'a str, &'a str)>) -> Step<'_> {
        let mut step = Step::new(&self.runner);
        for (name, value) in vars {
            step = step.var(name, value);
        }
        step
    }

    /// See [`Step::plan`].
    pub fn plan<'a>(&self, vars: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Plan> {
        self.step(vars).plan()
    }

    /// See [`Step::apply`].
    pub fn apply<'a>(&self, vars: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Outcome> {
        self.step(vars).apply()
    }

    /// See [`Step::destroy`].
    pub fn destroy<'a>(
        &self,
        vars: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Outcome> {
        self.step(vars).destroy()
    }

    /// See [`Step::run`].
    pub fn run<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Result<Outcome> {
        self.step([]).run(arguments)
    }

    /// The state as it is now.
    pub fn state(&self) -> Result<State> {
        let local = self.path("terraform.tfstate");
        let is_local = local.exists() && !self.path(".terraform/environment").exists();
        let text = if is_local {
            fs::read_to_string(local)?
        } else {
            self.run(["state", "pull"])?.stdout
        };
        State::parse(&text)
    }

    /// Searches the working folder, and every state, plan, output and log of this bed so far.
    ///
    /// It fails if it finds no leak and there is something that it cannot search.
    pub fn leaks(&self, secret: impl Into<Secret>) -> Result<Vec<Leak>> {
        let folders = ["work", "record", "home", "tmp"].map(|name| self.runner.folder.join(name));
        Scan::new([secret.into()]).search(folders)?.into_leaks()
    }

    /// Asserts that [`leaks`](Self::leaks) finds nothing. A failure names the places, never the
    /// secret.
    #[track_caller]
    pub fn assert_nowhere_stored(&self, secret: impl Into<Secret>) {
        match self.leaks(secret) {
            Ok(leaks) => {
                let places = indented_lines(&leaks);
                assert!(leaks.is_empty(), "the secret has leaked:{places}");
            }
            Err(error) => panic!("cannot search for the secret: {error}"),
        }
    }

    /// Starts a bed on a copy of the folder `tests/scenarios/<scenario>`, or else of the folder at
    /// that path.
    pub fn start(scenario: impl AsRef<Path>) -> Result<Self> {
        Self::builder(scenario).start()
    }

    /// Like [`start`](Self::start), but lets you change the settings first.
    pub fn builder(scenario: impl AsRef<Path>) -> Builder {
        Builder::new(scenario.as_ref())
    }
}

/// The settings of a [`Bed`] that has not started yet.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    scenario: PathBuf,
    cli: Option<Cli>,
    programs: Vec<PathBuf>,
    provider: Option<PathBuf>,
    local_providers: Vec<LocalProvider>,
    mirrors: Vec<PathBuf>,
    server: davkeep::Builder,
    time_limit: Duration,
    keep: bool,
    init: bool,
    intercept: bool,
}

impl Builder {
    fn new(scenario: &Path) -> Self {
        let mirrors = env::var_os("DAVKEEP_MIRROR").unwrap_or_default();
        Self {
            scenario: scenario.to_owned(),
            cli: None,
            programs: Vec::new(),
            provider: None,
            local_providers: Vec::new(),
            mirrors: env::split_paths(&mirrors)
                .filter(|path| !path.as_os_str().is_empty())
                .collect(),
            server: davkeep::Server::builder().fsync(false),
            time_limit: Duration::from_secs(120),
            keep: env::var_os("DAVKEEP_KEEP")
                .is_some_and(|value| !value.is_empty() && value != "0"),
            init: true,
            intercept: false,
        }
    }

    /// The CLI to run, in place of the one that [`every_cli!`](crate::every_cli) chose.
    pub fn cli(self, cli: Cli) -> Self {
        Self {
            cli: Some(cli),
            ..self
        }
    }

    /// A folder in which to look for the CLI before `PATH`.
    pub fn programs(mut self, folder: impl Into<PathBuf>) -> Self {
        self.programs.push(folder.into());
        self
    }

    /// The `terraform-provider-remotefs` binary. The default is `DAVKEEP_PROVIDER`, or else the one
    /// on `PATH`.
    pub fn provider(self, binary: impl Into<PathBuf>) -> Self {
        Self {
            provider: Some(binary.into()),
            ..self
        }
    }

    /// Offers a binary as one version of the provider with the full address `source`.
    pub fn local_provider(
        mut self,
        source: &str,
        version: &str,
        binary: impl Into<PathBuf>,
    ) -> Self {
        self.local_providers.push(LocalProvider {
            source: source.to_owned(),
            version: version.to_owned(),
            binary: binary.into(),
        });
        self
    }

    /// Adds a filesystem mirror of providers to those in `DAVKEEP_MIRROR`. No registry is ever
    /// asked.
    pub fn mirror(mut self, folder: impl Into<PathBuf>) -> Self {
        self.mirrors.push(folder.into());
        self
    }

    /// Changes the server's settings. The bed still chooses the server's folders.
    pub fn server(self, change: impl FnOnce(davkeep::Builder) -> davkeep::Builder) -> Self {
        Self {
            server: change(self.server),
            ..self
        }
    }

    /// How long one command may take. The default is two minutes.
    pub fn time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Keeps the bed's folder, so that a failed command can be run again by hand. `DAVKEEP_KEEP=1`
    /// does too.
    pub fn keep(self, keep: bool) -> Self {
        Self { keep, ..self }
    }

    /// Gives the bed a [`Wire`](crate::Wire), to record requests and inject faults.
    pub fn intercept(self) -> Self {
        Self {
            intercept: true,
            ..self
        }
    }

    /// Leaves `init` to the scenario.
    pub fn without_init(self) -> Self {
        Self {
            init: false,
            ..self
        }
    }

    /// Starts the server, copies the scenario into a new working folder, and runs `init`.
    pub fn start(self) -> Result<Bed> {
        let cli = match &self.cli {
            Some(cli) => cli.clone(),
            None => Cli::current(&self.programs),
        };
        let program = cli.find(&self.programs)?;

        let mut temp_dir = TempDir::with_prefix("davkeep-bed-")
            .map_err(Error::file("write in", &env::temp_dir()))?;
        temp_dir.disable_cleanup(self.keep);
        let folder = temp_dir.path();
        for name in ["record", "home", "tmp"] {
            fs::create_dir(folder.join(name))?;
        }
        copy_scenario(&self.scenario, &folder.join("work"))?;
        let cli_config = self.install_providers(&folder.join("mirror"))?;
        fs::write(folder.join("cli.tfrc"), cli_config)?;

        let server = TestServer::start(self.server, folder, self.intercept)?;
        let env = cli_environment(folder, &server);
        let interceptor = server.wire.as_ref().map(|wire| wire.interceptor.clone());
        let runner = Runner::new(
            program,
            folder,
            env,
            self.time_limit,
            self.keep,
            interceptor,
        );
        let bed = Bed {
            cli,
            runner,
            server,
            _folder: temp_dir,
        };
        if self.init {
            bed.run(["init"])?;
        }
        Ok(bed)
    }

    /// Fills the bed's own mirror, and returns the CLI configuration that lists all mirrors.
    fn install_providers(&self, own_mirror: &Path) -> Result<String> {
        let binary = match &self.provider {
            Some(binary) => binary.clone(),
            None => find_program(
                "terraform-provider-remotefs",
                "DAVKEEP_PROVIDER",
                &self.programs,
            )?,
        };
        let mut providers = self.local_providers.clone();
        providers.push(LocalProvider {
            source: REMOTEFS_SOURCE.to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            binary,
        });
        for provider in &providers {
            provider.install(own_mirror)?;
        }
        cli::cli_config(own_mirror, &providers, &self.mirrors)
    }
}

/// The variables that point the CLI at `server`, and keep its files inside the bed's `folder`.
fn cli_environment(folder: &Path, server: &TestServer) -> Env {
    let mut env = Env::new();
    for (name, value) in server.connection().env() {
        env.insert(name.into(), value);
    }
    env.insert("TF_CLI_CONFIG_FILE".into(), folder.join("cli.tfrc").into());
    env.insert("HOME".into(), folder.join("home").into());
    env.insert("TMPDIR".into(), folder.join("tmp").into());
    env.insert("CHECKPOINT_DISABLE".into(), "1".into());
    env.insert("TF_IN_AUTOMATION".into(), "1".into());
    env.insert("TF_INPUT".into(), "0".into());
    env.insert("TF_LOG".into(), "trace".into());
    env
}

/// Copies `tests/scenarios/<scenario>`, or else the folder at that path, into `work`.
fn copy_scenario(scenario: &Path, work: &Path) -> Result {
    let source = find_scenario(scenario)?;
    let entries = WalkDir::new(&source).follow_links(true).into_iter();
    for entry in entries.filter_entry(is_input) {
        let entry = entry
            .map_err(io::Error::from)
            .map_err(Error::file("read", &source))?;
        let path = entry.path();
        let target = work.join(path.strip_prefix(&source).unwrap_or(path));
        if entry.file_type().is_dir() {
            fs::create_dir_all(target).map_err(Error::file("copy", path))?;
        } else {
            fs::copy(path, target).map_err(Error::file("copy", path))?;
        }
    }
    Ok(())
}

fn find_scenario(scenario: &Path) -> Result<PathBuf> {
    let named = Path::new("tests/scenarios").join(scenario);
    if named.is_dir() {
        return Ok(named);
    }
    if scenario.is_dir() {
        return Ok(scenario.to_owned());
    }
    Err(Error::Missing(format!(
        "no scenario: neither {} nor {} is a folder",
        named.display(),
        scenario.display()
    )))
}

/// The state and providers of a manual run are no input. They would start the scenario half-way.
fn is_input(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    !name.starts_with(".terraform") && !name.starts_with("terraform.tfstate") && name != ".git"
}
