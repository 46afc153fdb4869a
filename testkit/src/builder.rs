//! Setting up and starting a bed.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use tempfile::TempDir;

use crate::bed::Bed;
use crate::cli::{Cli, find_program};
use crate::error::{Error, Result};
use crate::mirror::{self, LocalProvider};
use crate::runner::{Env, Runner};
use crate::scenario;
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
    time_limit: Duration,
    keep: bool,
    init: bool,
    intercept: bool,
}

impl Bed {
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
        scenario::copy_scenario(&self.scenario, &folder.join("work"))?;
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
        mirror::cli_config(own_mirror, &providers, &self.mirrors)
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
