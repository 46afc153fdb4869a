use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use tempfile::TempDir;

use crate::cli::{existing, locate};
use crate::runner::Runner;
use crate::{Bed, Cli, Error, Result, TestServer, Wire};

const SOURCE: &str = "terraform.local/davkeep/remotefs";

/// The settings of a [`Bed`] that has not started yet.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    scenario: PathBuf,
    cli: Option<Cli>,
    programs: Vec<PathBuf>,
    provider: Option<PathBuf>,
    local_providers: Vec<(String, String, PathBuf)>,
    mirrors: Vec<PathBuf>,
    server: davkeep::Builder,
    time_limit: Duration,
    keep: bool,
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

    /// The `terraform-provider-remotefs` binary. The default is `DAVKEEP_PROVIDER`, or else the one on `PATH`.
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
        self.local_providers
            .push((source.to_owned(), version.to_owned(), binary.into()));
        self
    }

    /// Adds a filesystem mirror of providers to those in `DAVKEEP_MIRROR`. No registry is ever asked.
    pub fn mirror(mut self, folder: impl Into<PathBuf>) -> Self {
        self.mirrors.push(folder.into());
        self
    }

    /// Changes the server's settings. Its folders are the bed's.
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

    /// Keeps the bed's folder, so that a failed command can be run again by hand. `DAVKEEP_KEEP=1` does too.
    pub fn keep(self, keep: bool) -> Self {
        Self { keep, ..self }
    }

    /// Puts a [`Wire`](crate::Wire) between the provider and the server, to record requests and inject faults.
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
        let cli = self
            .cli
            .clone()
            .unwrap_or_else(|| Cli::current(&self.programs));
        let program = cli.locate(&self.programs)?;
        let mut folder = TempDir::with_prefix("davkeep-bed-")
            .map_err(Error::file("write in", &env::temp_dir()))?;
        folder.disable_cleanup(self.keep);
        let inside = |name: &str| folder.path().join(name);
        for name in ["record", "home", "tmp"] {
            fs::create_dir(inside(name))?;
        }
        copy_scenario(&self.scenario, &inside("work"))?;
        fs::write(
            inside("cli.tfrc"),
            self.install_providers(&inside("mirror"))?,
        )?;
        let server = TestServer::start(self.server, folder.path(), self.intercept)?;

        let mut env: BTreeMap<OsString, OsString> = server
            .connection()
            .env()
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect();
        for (name, path) in [
            ("TF_CLI_CONFIG_FILE", "cli.tfrc"),
            ("HOME", "home"),
            ("TMPDIR", "tmp"),
        ] {
            env.insert(name.into(), inside(path).into());
        }
        for (name, value) in [
            ("CHECKPOINT_DISABLE", "1"),
            ("TF_IN_AUTOMATION", "1"),
            ("TF_INPUT", "0"),
            ("TF_LOG", "trace"),
        ] {
            env.insert(name.into(), value.into());
        }
        let runner = Runner::new(
            program,
            folder.path(),
            env,
            self.time_limit,
            self.keep,
            server.wire.as_ref().map(Wire::log),
        );
        let bed = Bed {
            cli,
            runner,
            server,
            _folder: folder,
        };
        if self.init {
            bed.run(["init"])?;
        }
        Ok(bed)
    }

    /// Fills the bed's own mirror, and returns the CLI configuration that lists all mirrors.
    fn install_providers(&self, mirror: &Path) -> Result<String> {
        let ours = match &self.provider {
            Some(binary) => binary.clone(),
            None => locate(
                "terraform-provider-remotefs",
                "DAVKEEP_PROVIDER",
                &self.programs,
            )?,
        };
        let ours = (
            SOURCE.to_owned(),
            env!("CARGO_PKG_VERSION").to_owned(),
            ours,
        );
        let os = if env::consts::OS == "macos" {
            "darwin"
        } else {
            env::consts::OS
        };
        let arch = env::consts::ARCH
            .replace("x86_64", "amd64")
            .replace("aarch64", "arm64");
        for (source, version, binary) in self.local_providers.iter().chain([&ours]) {
            let [_, _, name] = source.split('/').collect::<Vec<_>>()[..] else {
                return Err(Error::Missing(format!(
                    "{source:?} is not a full provider address: HOST/NAMESPACE/NAME"
                )));
            };
            let folder = mirror
                .join(source)
                .join(version)
                .join(format!("{os}_{arch}"));
            fs::create_dir_all(&folder)?;
            std::os::unix::fs::symlink(
                existing(binary.clone())?,
                folder.join(format!("terraform-provider-{name}_v{version}")),
            )?;
        }

        // A local binary is the one under test, so no other mirror may offer its provider.
        let local: Vec<&String> = self
            .local_providers
            .iter()
            .chain([&ours])
            .map(|(source, ..)| source)
            .collect();
        let mut config = format!(
            "provider_installation {{\n  filesystem_mirror {{ path = {} }}\n",
            serde_json::to_string(mirror)?
        );
        for other in &self.mirrors {
            let (path, local) = (
                serde_json::to_string(&existing(other.clone())?)?,
                serde_json::to_string(&local)?,
            );
            config += &format!(
                "  filesystem_mirror {{\n    path = {path}\n    exclude = {local}\n  }}\n"
            );
        }
        Ok(config + "}\n")
    }
}

/// Copies `tests/scenarios/<scenario>`, or else the folder at that path.
pub(crate) fn copy_scenario(scenario: &Path, work: &Path) -> Result {
    let named = Path::new("tests/scenarios").join(scenario);
    let source = [&named, scenario]
        .into_iter()
        .find(|path| path.is_dir())
        .ok_or_else(|| {
            Error::Missing(format!(
                "no scenario: neither {} nor {} is a folder",
                named.display(),
                scenario.display()
            ))
        })?;
    // What a run by hand left there would make the scenario start half-way.
    let is_input = |name: &str| {
        !name.starts_with(".terraform") && !name.starts_with("terraform.tfstate") && name != ".git"
    };
    for entry in walkdir::WalkDir::new(source)
        .follow_links(true)
        .into_iter()
        .filter_entry(|it| is_input(&it.file_name().to_string_lossy()))
    {
        let entry = entry
            .map_err(std::io::Error::from)
            .map_err(Error::file("read", source))?;
        let target = work.join(entry.path().strip_prefix(source).unwrap_or(entry.path()));
        let copied = if entry.file_type().is_dir() {
            fs::create_dir_all(target)
        } else {
            fs::copy(entry.path(), target).map(drop)
        };
        copied.map_err(Error::file("copy", entry.path()))?;
    }
    Ok(())
}
