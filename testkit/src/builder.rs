//! A bed's settings, and its start.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;
use std::{env, fs, io};

use walkdir::{DirEntry, WalkDir};

use crate::bed::Bed;
use crate::cli::{self, Cli, LocalProvider, find_program};
use crate::error::{Error, Result};
use crate::listen::Relay;
use crate::module_test::copy_module;
use crate::runner::{Env, Runner, Settings};
use crate::server::TestServer;

const REMOTEFS_SOURCE: &str = "terraform.local/davkeep/remotefs";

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
    settings: Settings,
    listen: bool,
    init: bool,
    intercept: bool,
}

impl Builder {
    pub(crate) fn new(scenario: &Path) -> Self {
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
            settings: Settings {
                time_limit: Duration::from_secs(120),
                keep: env::var_os("DAVKEEP_KEEP")
                    .is_some_and(|value| !value.is_empty() && value != "0"),
                is_for_user: false,
                interrupts: Arc::default(),
            },
            listen: false,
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
    pub fn time_limit(mut self, time_limit: Duration) -> Self {
        self.settings.time_limit = time_limit;
        self
    }

    /// Keeps the bed's folder, so that a failed command can be run again by hand. `DAVKEEP_KEEP=1`
    /// does too.
    pub fn keep(mut self, keep: bool) -> Self {
        self.settings.keep = keep;
        self
    }

    /// Gives the bed a [`Wire`](crate::Wire), to record requests and inject faults.
    pub fn intercept(self) -> Self {
        Self {
            intercept: true,
            ..self
        }
    }

    /// Stands between the CLI and each provider, for [`Bed::assert_keeps_secrets`].
    pub fn listen(self) -> Self {
        Self {
            listen: true,
            ..self
        }
    }

    /// For `davkeep-test`: the scenario is a user's module, whose other providers act for real.
    pub(crate) fn for_user(mut self, interrupts: &Arc<AtomicUsize>) -> Self {
        self.settings.is_for_user = true;
        self.settings.interrupts = Arc::clone(interrupts);
        self.keep(false).listen().intercept().without_init()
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

        let is_for_user = self.settings.is_for_user;
        // A test may run programs in it as another user. A module's state may hold real secrets.
        let mode = if self.listen { 0o700 } else { 0o777 };
        let mut temp_dir = tempfile::Builder::new()
            .prefix("davkeep-bed-")
            .permissions(fs::Permissions::from_mode(mode))
            .tempdir()
            .map_err(Error::file("write in", &env::temp_dir()))?;
        temp_dir.disable_cleanup(self.settings.keep);
        let folder = temp_dir.path();
        for name in ["record", "home", "tmp"] {
            fs::create_dir(folder.join(name))?;
        }
        if is_for_user {
            copy_module(&self.scenario, folder)?;
        } else {
            copy_scenario(&self.scenario, &folder.join("work"))?;
        }

        let server = TestServer::start(
            self.server.clone(),
            (!is_for_user).then_some(folder),
            self.intercept,
        )?;
        let mut env = cli_environment(folder, &server, is_for_user);
        let remotefs = self.find_remotefs()?;
        let has_own_config = !is_for_user || !self.mirrors.is_empty();
        if has_own_config {
            let config = folder.join("cli.tfrc");
            fs::write(
                &config,
                self.install_providers(&folder.join("mirror"), remotefs.clone())?,
            )?;
            env.insert("TF_CLI_CONFIG_FILE".into(), config.into());
        }
        let interceptor = server.wire.as_ref().map(|wire| wire.interceptor.clone());
        let relay = self.listen.then(Relay::start).transpose()?;
        let runner = Runner::new(program, folder, env, self.settings, interceptor, relay);
        if let (Some(binary), false) = (remotefs, has_own_config) {
            runner.offer(REMOTEFS_SOURCE, binary)?;
        }
        let bed = Bed {
            cli,
            runner,
            server,
            folder: temp_dir,
        };
        if self.init {
            bed.run(["init"])?;
        }
        Ok(bed)
    }

    /// A user's module may not need it, or may get it through the user's CLI configuration.
    fn find_remotefs(&self) -> Result<Option<PathBuf>> {
        if self.provider.is_some() {
            return Ok(self.provider.clone());
        }
        match find_program(
            "terraform-provider-remotefs",
            "DAVKEEP_PROVIDER",
            &self.programs,
        ) {
            Err(Error::Missing(_)) if self.settings.is_for_user => Ok(None),
            found => found.map(Some),
        }
    }

    /// Fills the bed's own mirror, and returns the CLI configuration that lists all mirrors.
    fn install_providers(&self, own_mirror: &Path, remotefs: Option<PathBuf>) -> Result<String> {
        let mut providers = self.local_providers.clone();
        providers.extend(remotefs.map(|binary| LocalProvider {
            source: REMOTEFS_SOURCE.to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            binary,
        }));
        fs::create_dir(own_mirror)?;
        for provider in &providers {
            provider.install(own_mirror)?;
        }
        cli::cli_config(own_mirror, &providers, &self.mirrors)
    }
}

/// The variables that point the CLI at `server`, and keep its files inside the bed's `folder`.
fn cli_environment(folder: &Path, server: &TestServer, is_for_user: bool) -> Env {
    let connection = server.connection();
    let mut env = Env::from_iter(
        connection
            .env()
            .into_iter()
            .map(|(name, value)| (name.into(), value)),
    );
    if is_for_user {
        env.extend(
            connection
                .local_env()
                .into_iter()
                .map(|(name, value)| (name.into(), value)),
        );
        let direct = env::var("NO_PROXY")
            .or(env::var("no_proxy"))
            .unwrap_or_default();
        if direct != "*" {
            for name in ["NO_PROXY", "no_proxy"] {
                env.insert(
                    name.into(),
                    format!("127.0.0.1,{direct}").trim_end_matches(',').into(),
                );
            }
        }
    } else {
        env.insert("HOME".into(), folder.join("home").into());
    }
    env.insert("TMPDIR".into(), folder.join("tmp").into());
    env.insert("CHECKPOINT_DISABLE".into(), "1".into());
    env.insert("TF_IN_AUTOMATION".into(), "1".into());
    env.insert("TF_INPUT".into(), "0".into());
    env.insert("TF_LOG".into(), "trace".into());
    env
}

/// Copies `tests/scenarios/<scenario>`, or else the folder at that path, into `work`.
pub(crate) fn copy_scenario(scenario: &Path, work: &Path) -> Result {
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
pub(crate) fn is_input(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    !name.starts_with(".terraform") && !name.starts_with("terraform.tfstate") && name != ".git"
}
