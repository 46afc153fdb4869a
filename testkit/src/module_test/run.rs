//! One module on one CLI: its steps, the destroy, and the search for leaks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use rustix::process::Signal;
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use super::file::{Change, TestFile, TestStep};
use super::output::{Output, Verdict, describe_leaks};
use crate::bed::Bed;
use crate::cli::Cli;
use crate::error::Error;
use crate::group::Group;
use crate::outcome::{Action, Outcome};
use crate::plan::Plan;
use crate::runner::Env;
use crate::step::Step;

/// Killing a command that makes real things would lose track of them.
const TIME_LIMIT: Duration = Duration::from_secs(24 * 3600);
const POLL_INTERVAL: Duration = Duration::from_millis(3);

/// The error is why a step has not passed.
type Checked<T = ()> = Result<T, Verdict>;

pub(super) struct Run<'a> {
    /// What a script leaves running, such as an agent, lasts until the end of the run.
    scripts: Group,
    bed: Bed,
    _config: NamedTempFile,
    file: &'a TestFile,
    /// The number of the last step that has got as far as an apply.
    applied: Option<usize>,
}

impl<'a> Run<'a> {
    pub(super) fn start(
        folder: &Path,
        file: &'a TestFile,
        program: &Path,
        interrupts: &Arc<AtomicUsize>,
    ) -> Result<Self, Error> {
        let beside = std::env::current_exe()?.with_file_name("");
        // A boot link with a `mac` needs this listener.
        let mut config = NamedTempFile::new()?;
        config.write_all(b"[boot]\nhttp_listen = '127.0.0.1:0'\n")?;
        let bed = Bed::builder(folder)
            .cli(Cli::At(program.to_owned()))
            .programs(beside)
            .server(|server| {
                server
                    .config(config.path())
                    .boot_listen("127.0.0.1:0")
                    .local_listen("127.0.0.1:0")
            })
            .time_limit(TIME_LIMIT)
            .for_user(interrupts)
            .start()?;
        bed.set_env("DAVKEEP_CLI", program);
        for (number, step) in file.steps.iter().enumerate() {
            fs::write(
                bed.runner.folder.join(format!("{number}.tfvars.json")),
                step.values().to_string(),
            )?;
        }
        Ok(Self {
            scripts: Group::new()?,
            bed,
            _config: config,
            file,
            applied: None,
        })
    }

    pub(super) fn finish(mut self, output: &mut Output, mut keep: bool) {
        if let Err(verdict) = self.bed.run(["init", "-no-color"]).map_err(Verdict::from) {
            self.report(
                output,
                "init",
                Err(Verdict::Unchecked(verdict.text().to_owned())),
            );
        } else {
            let mut has_stopped = false;
            for (number, step) in self.file.steps.iter().enumerate() {
                let name = step
                    .name
                    .as_ref()
                    .map_or(String::new(), |name| format!(": {name}"));
                let outcome = if has_stopped {
                    Err(Verdict::Skipped)
                } else {
                    self.take_step(number, step)
                };
                self.bed.wire().heal();
                has_stopped = outcome.is_err();
                self.report(output, &format!("step {}{name}", number + 1), outcome);
            }
            if let Some(number) = self.applied {
                let destroyed = self.step(number).destroy().map(drop).map_err(Verdict::from);
                let advice = format!(
                    "What it made may still exist. The state is kept: {}",
                    self.bed.path("terraform.tfstate").display()
                );
                keep |= destroyed.is_err();
                self.report(
                    output,
                    "destroy",
                    destroyed.map_err(|it| {
                        Verdict::Failed(format!("{}\n{advice}", it.text().trim_end()))
                    }),
                );
            }
            self.report(output, "secrets", self.check_secrets());
            let doubts = self.bed.secrets().map(|it| it.doubts());
            for doubt in doubts.unwrap_or_default() {
                output.note(&format!("note: {}", doubt.replace(char::is_control, " ")));
            }
        }
        if keep {
            self.bed.folder.disable_cleanup(true);
            output.note(&format!("kept in {}", self.bed.runner.folder.display()));
        }
    }

    /// All that is shown goes through here, so none of it has a secret.
    fn report(&self, output: &mut Output, name: &str, outcome: Checked) {
        let redact = |text: &str| {
            self.bed
                .secrets()
                .and_then(|it| it.redact(text))
                .unwrap_or_else(|error| error.to_string())
        };
        let name = name.replace(char::is_control, " ");
        output.add(&name, outcome.err().unwrap_or(Verdict::Passed).map(redact));
    }

    fn step(&self, number: usize) -> Step<'_> {
        let values = self.bed.runner.folder.join(format!("{number}.tfvars.json"));
        self.bed
            .step([])
            .arg(format!("-var-file={}", values.display()))
    }

    fn take_step(&mut self, number: usize, step: &TestStep) -> Checked {
        self.run_script("before", step.before.as_deref())?;
        let files = step
            .changed
            .as_ref()
            .map(|_| self.served_files())
            .transpose()?;
        let plan = self.step(number).may_fail().plan()?;
        self.check_not_interrupted()?;
        let mut last: Outcome = (*plan).clone();
        if plan.succeeded() {
            self.check_is_harmless(&plan)?;
            step.plan
                .iter()
                .try_for_each(|expected| check_plan(&plan, expected))?;
            self.applied = Some(number);
            let mut apply = self.step(number).may_fail();
            if step.error.is_some() {
                apply = apply.without_empty_plan_check();
            }
            let applied = apply.apply_saved(&plan);
            self.check_not_interrupted()?;
            last = applied?;
        }
        match step.error.as_ref().map(|text| text.get_ref()) {
            None if !last.succeeded() => return Err(Verdict::Failed(last.errors())),
            Some(text) if last.succeeded() => {
                return Err(Verdict::Failed(format!(
                    "it had to fail with {text:?}, but succeeded"
                )));
            }
            Some(text) if !last.has_error(text) => {
                return Err(Verdict::Failed(format!(
                    "it had to fail with {text:?}, but said:\n{}",
                    last.errors()
                )));
            }
            _ => {}
        }
        if let (Some(expected), Some(before)) = (&step.changed, files) {
            let after = self.served_files()?;
            let changed = before
                .keys()
                .chain(after.keys())
                .filter(|path| before.get(*path) != after.get(*path));
            let expected = expected.iter().map(|path| path.get_ref().clone());
            compare(
                "other files on the server have changed",
                expected.collect(),
                changed.cloned().collect(),
            )?;
        }
        self.run_script("after", step.after.as_deref())
    }

    fn check_not_interrupted(&self) -> Checked {
        match self.bed.runner.settings.interrupts.load(Ordering::Relaxed) {
            0 => Ok(()),
            _ => Err(Verdict::Unchecked("it was interrupted".to_owned())),
        }
    }

    /// A destroy follows, so the module must not take over anything that exists.
    fn check_is_harmless(&self, plan: &Plan) -> Checked {
        let refuse = |reason: String| {
            Err(Verdict::Unchecked(format!(
                "{reason}\nNothing of this step was applied."
            )))
        };
        let relay = self.bed.runner.relay.as_ref().expect("the bed listens");
        let configured = plan.json()["configuration"]["provider_config"]
            .as_object()
            .into_iter()
            .flatten();
        for address in configured.filter_map(|(_, config)| config["full_name"].as_str()) {
            if !relay.has(address) && !address.starts_with("terraform.io/builtin/") {
                return refuse(format!(
                    "cannot listen to the provider {address}, which init has not installed; take it out of dev_overrides"
                ));
            }
        }
        if self.file.real {
            return Ok(());
        }
        let advice = "If that is meant, write `real = true` into davkeep-test.toml.";
        for change in plan.json()["resource_changes"]
            .as_array()
            .into_iter()
            .flatten()
        {
            if let (Some(address), Some(_)) = (
                change["address"].as_str(),
                change["change"].get("importing"),
            ) {
                return refuse(format!(
                    "the plan imports {address}, and the test would destroy it at its end. {advice}"
                ));
            }
        }
        let own = format!("{}/", self.bed.server().url());
        let is_own = |endpoint: &&Option<String>| {
            endpoint
                .as_ref()
                .is_some_and(|url| format!("{url}/").starts_with(&own))
        };
        match relay.heard().endpoints.iter().find(|it| !is_own(it)) {
            Some(other) => {
                let other = other.as_deref().unwrap_or("a server that is not known yet");
                refuse(format!(
                    "remotefs would use {other}, which is not the test's server. {advice}"
                ))
            }
            None => Ok(()),
        }
    }

    fn run_script(&self, key: &str, script: Option<&str>) -> Checked {
        self.check_not_interrupted()?;
        let Some(script) = script else {
            return Ok(());
        };
        let (file, log) = (
            self.bed.runner.folder.join("script.sh"),
            self.bed.runner.folder.join("script.log"),
        );
        let run = || -> Result<_, Error> {
            // As an argument, other users could read it. A file that is in use must not be rewritten.
            let _ = (fs::remove_file(&file), fs::remove_file(&log));
            fs::write(&file, script)?;
            let output = File::create(&log)?;
            let mut command =
                self.bed.runner.commands(&Env::new(), &self.scripts)(Path::new("/bin/sh"));
            let mut child = command
                .arg("-e")
                .arg(&file)
                .env_remove("TF_LOG")
                .stdout(output.try_clone()?)
                .stderr(output)
                .spawn()?;
            while child.try_wait()?.is_none() {
                if self.check_not_interrupted().is_err() {
                    self.scripts.signal(Signal::KILL);
                }
                std::thread::sleep(POLL_INTERVAL);
            }
            Ok((child.wait()?, fs::read(&log)?))
        };
        let (status, printed) = run()?;
        self.check_not_interrupted()?;
        if status.success() {
            return Ok(());
        }
        Err(Verdict::Failed(format!(
            "`{key}` failed with {status}\n{}",
            String::from_utf8_lossy(&printed)
        )))
    }

    /// The SHA-256 of each file, by its path on the server.
    fn served_files(&self) -> Result<BTreeMap<String, Vec<u8>>, Error> {
        let root = self.bed.server().path("/");
        let entries = WalkDir::new(&root).min_depth(1).into_iter();
        let mut files = BTreeMap::new();
        for entry in entries
            .filter_entry(|it| !it.file_name().to_string_lossy().starts_with(".davkeep"))
            .flatten()
        {
            if let (true, Ok(path)) = (
                entry.file_type().is_file(),
                entry.path().strip_prefix(&root),
            ) {
                let content = fs::read(entry.path()).map_err(Error::file("read", entry.path()))?;
                files.insert(
                    format!("/{}", path.display()),
                    digest(&SHA256, &content).as_ref().to_vec(),
                );
            }
        }
        Ok(files)
    }

    fn check_secrets(&self) -> Checked {
        let allowed: Vec<&str> = self.file.allow.iter().map(String::as_str).collect();
        let report = self.bed.check_secrets(&allowed)?;
        match (report.leaks.is_empty(), report.unsearched.is_empty()) {
            (true, true)
                if self.applied.is_none()
                    && self.file.steps.iter().any(|it| it.error.is_none()) =>
            {
                Err(Verdict::Skipped)
            }
            (true, true) => Ok(()),
            (false, true) => Err(Verdict::Leaked(describe_leaks(&report.leaks))),
            (_, false) => Err(Verdict::Unchecked(format!(
                "{}{}",
                describe_leaks(&report.leaks),
                Error::Unsearched(report.unsearched)
            ))),
        }
    }
}

fn check_plan(plan: &Plan, expected: &BTreeMap<String, Change>) -> Checked {
    let changes = plan.actions.iter().filter(|(_, action)| {
        matches!(
            action,
            Action::Create | Action::Update | Action::Replace | Action::Delete
        )
    });
    let line = |address: &str, change: &dyn std::fmt::Debug| {
        format!("{} {address}", format!("{change:?}").to_lowercase())
    };
    let expected = expected
        .iter()
        .map(|(address, change)| line(address, change));
    let compared = compare(
        "the plan has other changes",
        expected.collect(),
        changes
            .map(|(address, action)| line(address, action))
            .collect(),
    );
    compared.map_err(|verdict| verdict.map(|text| format!("{text}{}", plan.difference())))
}

fn compare(problem: &str, expected: BTreeSet<String>, actual: BTreeSet<String>) -> Checked {
    if expected == actual {
        return Ok(());
    }
    let missing = expected
        .difference(&actual)
        .map(|line| format!("  missing:    {line}\n"));
    let unexpected = actual
        .difference(&expected)
        .map(|line| format!("  unexpected: {line}\n"));
    Err(Verdict::Failed(format!(
        "{problem}:\n{}",
        String::from_iter(missing.chain(unexpected))
    )))
}
