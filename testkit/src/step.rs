//! One command of a scenario, and the checks that follow it.

use std::ffi::OsString;

use crate::error::{Error, Result};
use crate::outcome::Outcome;
use crate::plan::Plan;
use crate::runner::{Env, Runner, Running};

/// One command, with its variables and what is expected of it. See [`Bed::step`](crate::Bed::step).
#[derive(Clone)]
#[must_use]
pub struct Step<'bed> {
    runner: &'bed Runner,
    env: Env,
    arguments: Vec<String>,
    expectation: Expectation,
    check_empty_plan: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Expectation {
    Success,
    Failure,
    Either,
}

impl<'bed> Step<'bed> {
    pub(crate) fn new(runner: &'bed Runner) -> Self {
        Self {
            runner,
            env: Env::new(),
            arguments: Vec::new(),
            expectation: Expectation::Success,
            check_empty_plan: true,
        }
    }

    /// Sets a variable. It is passed in the environment, so it is in no file and no command line.
    pub fn var(self, name: &str, value: impl Into<OsString>) -> Self {
        self.env(format!("TF_VAR_{name}"), value)
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Adds an option, such as `-replace=ADDRESS` or `-parallelism=50`.
    pub fn arg(mut self, argument: impl Into<String>) -> Self {
        self.arguments.push(argument.into());
        self
    }

    /// Expects the command to fail: its outcome is returned, and success is an error.
    pub fn failing(self) -> Self {
        Self {
            expectation: Expectation::Failure,
            ..self
        }
    }

    /// Accepts success and failure alike.
    pub fn may_fail(self) -> Self {
        Self {
            expectation: Expectation::Either,
            ..self
        }
    }

    /// Skips the check that the plan after an apply is empty.
    pub fn without_empty_plan_check(self) -> Self {
        Self {
            check_empty_plan: false,
            ..self
        }
    }

    /// Runs `validate`.
    pub fn validate(self) -> Result<Outcome> {
        self.command(&["validate", "-json"], &[])
    }

    /// Makes a saved plan.
    pub fn plan(self) -> Result<Plan> {
        let file = self
            .runner
            .next_record_stem("saved")
            .with_extension("tfplan");
        let name = file.to_string_lossy();
        let outcome = self.plan_command(&[&format!("-out={name}")])?;
        let json = if outcome.succeeded() {
            self.follow_up()
                .command(&["show", "-json"], &[&name])?
                .stdout
        } else {
            "{}".to_owned()
        };
        Plan::new(outcome, file, &json)
    }

    /// Applies, and checks that the next plan is empty.
    pub fn apply(self) -> Result<Outcome> {
        let applied = self.command(&["apply", "-json", "-auto-approve"], &[])?;
        self.ensure_empty_plan(applied)
    }

    /// Applies a saved plan, and checks that the next plan is empty. Only ephemeral variables may
    /// differ.
    pub fn apply_saved(self, plan: &Plan) -> Result<Outcome> {
        let applied = self.command(&["apply", "-json"], &[&plan.file().to_string_lossy()])?;
        self.ensure_empty_plan(applied)
    }

    /// Starts an apply that the scenario can interrupt or kill.
    pub fn start_apply(self) -> Result<Running<'bed>> {
        self.spawn(&["apply", "-json", "-auto-approve"], &[])
    }

    /// Runs `apply -refresh-only`.
    pub fn refresh(self) -> Result<Outcome> {
        self.command(&["apply", "-json", "-auto-approve", "-refresh-only"], &[])
    }

    /// Runs `import`.
    pub fn import(self, address: &str, id: &str) -> Result<Outcome> {
        self.command(&["import", "-no-color"], &[address, id])
    }

    /// Runs `destroy`.
    pub fn destroy(self) -> Result<Outcome> {
        self.command(&["destroy", "-json", "-auto-approve"], &[])
    }

    /// Runs any other command.
    pub fn run<'a>(self, arguments: impl IntoIterator<Item = &'a str>) -> Result<Outcome> {
        self.command(&arguments.into_iter().collect::<Vec<_>>(), &[])
    }

    /// Starts `command`, followed by the step's own options and then by `operands`.
    fn spawn(&self, command: &[&str], operands: &[&str]) -> Result<Running<'bed>> {
        let mut arguments: Vec<String> = command.iter().map(ToString::to_string).collect();
        arguments.extend_from_slice(&self.arguments);
        arguments.extend(operands.iter().map(ToString::to_string));
        self.runner.spawn(arguments, &self.env)
    }

    fn command(&self, command: &[&str], operands: &[&str]) -> Result<Outcome> {
        let outcome = self.spawn(command, operands)?.wait()?;
        self.check_expectation(outcome)
    }

    fn plan_command(&self, options: &[&str]) -> Result<Outcome> {
        let command = [&["plan", "-json", "-detailed-exitcode"], options].concat();
        let outcome = self.spawn(&command, &[])?.wait()?;
        self.check_expectation(outcome.with_detailed_exit_code())
    }

    fn check_expectation(&self, outcome: Outcome) -> Result<Outcome> {
        let problem = match (self.expectation, outcome.succeeded()) {
            (Expectation::Success, false) => "the command failed",
            (Expectation::Failure, true) => "the command succeeded, but had to fail",
            _ => return Ok(outcome),
        };
        Err(Error::command(problem, outcome))
    }

    /// A step with the same variables, and no options.
    fn follow_up(&self) -> Self {
        Self {
            env: self.env.clone(),
            ..Self::new(self.runner)
        }
    }

    /// Returns `applied` if a second plan, with the same variables and targets, is empty.
    fn ensure_empty_plan(&self, applied: Outcome) -> Result<Outcome> {
        if !self.check_empty_plan || !applied.succeeded() {
            return Ok(applied);
        }
        let mut replan = self.follow_up();
        for argument in &self.arguments {
            if argument.starts_with("-var") || argument.starts_with("-target") {
                replan = replan.arg(argument);
            }
        }
        let planned = replan.plan_command(&[])?;
        if !planned.has_changes() {
            return Ok(applied);
        }
        let difference = replan.plan()?.difference();
        let problem = format!("the plan after the apply is not empty:\n{difference}");
        Err(Error::command(problem, planned))
    }
}
