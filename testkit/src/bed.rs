//! A test bed: the steps that it runs, and what it has stored.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::builder::{Builder, copy_scenario};
use crate::cli::Cli;
use crate::error::{Error, Result, indented_lines};
use crate::leaks::{Leak, Report, Scan, Secret};
use crate::listen::Secrets;
use crate::outcome::Outcome;
use crate::plan::Plan;
use crate::runner::Runner;
use crate::server::TestServer;
use crate::state::State;
use crate::step::Step;
use crate::wire::Wire;

/// A server, a throwaway working folder, and a real CLI to run in it. Dropping it cleans up all
/// three.
///
/// Steps take their variables as pairs: `bed.apply([("round", "2")])`, or `bed.apply([])`.
pub struct Bed {
    pub(crate) cli: Cli,
    pub(crate) runner: Runner,
    pub(crate) server: TestServer,
    pub(crate) folder: TempDir,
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
        assert_none(self.leaks(secret));
    }

    /// Checks the three rules of `davkeep-test` on all that this bed has run: no ephemeral secret, no
    /// write-only value and no sensitive value is stored. `allowed` names what is stored on purpose.
    ///
    /// The bed must have been built with [`listen`](crate::Builder::listen).
    pub fn check_secrets(&self, allowed: &[&str]) -> Result<Report> {
        self.secrets()?.check(&self.runner.folder, allowed)
    }

    /// Asserts that [`check_secrets`](Self::check_secrets) finds nothing, and could search all.
    #[track_caller]
    pub fn assert_keeps_secrets(&self, allowed: &[&str]) {
        assert_none(self.check_secrets(allowed).and_then(Report::into_leaks));
    }

    pub(crate) fn secrets(&self) -> Result<Secrets<'_>> {
        let reason = "only a bed that was built with `listen()` knows its secrets";
        let relay = self
            .runner
            .relay
            .as_ref()
            .ok_or_else(|| Error::Missing(reason.to_owned()))?;
        Ok(Secrets(relay.heard()))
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

#[track_caller]
fn assert_none(leaks: Result<Vec<Leak>>) {
    match leaks {
        Ok(leaks) => assert!(
            leaks.is_empty(),
            "the secret has leaked:{}",
            indented_lines(&leaks)
        ),
        Err(error) => panic!("cannot search for the secret: {error}"),
    }
}
