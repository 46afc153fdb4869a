use std::ffi::OsString;

use crate::runner::{Env, Runner, Running};
use crate::{Outcome, Plan, Result};

/// One command, with its variables and what is expected of it. See [`Bed::step`](crate::Bed::step).
#[derive(Clone)]
#[must_use]
pub struct Step<'bed> {
    runner: &'bed Runner,
    env: Env,
    arguments: Vec<String>,
    expectation: Expectation,
    must_converge: bool,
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
            must_converge: true,
        }
    }

    /// Sets a variable. It travels in the environment, so it is in no file and no command line.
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

    /// Waives the check that the plan after an apply is empty.
    pub fn without_empty_plan_check(self) -> Self {
        Self {
            must_converge: false,
            ..self
        }
    }

    /// Runs `validate`.
    pub fn validate(self) -> Result<Outcome> {
        self.command(&["validate", "-json"], &[])
    }

    /// Makes a saved plan.
    pub fn plan(self) -> Result<Plan> {
        let file = self.runner.next_stem("saved").with_extension("tfplan");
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
        self.converged(self.command(&["apply", "-json", "-auto-approve"], &[])?)
    }

    /// Applies a saved plan, and checks that the next plan is empty. Only ephemeral variables may differ.
    pub fn apply_saved(self, plan: &Plan) -> Result<Outcome> {
        self.converged(self.command(&["apply", "-json"], &[&plan.file().to_string_lossy()])?)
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

    fn spawn(&self, start: &[&str], operands: &[&str]) -> Result<Running<'bed>> {
        let arguments = start
            .iter()
            .copied()
            .chain(self.arguments.iter().map(String::as_str))
            .chain(operands.iter().copied());
        self.runner
            .spawn(arguments.map(str::to_owned).collect(), &self.env)
    }

    fn command(&self, start: &[&str], operands: &[&str]) -> Result<Outcome> {
        self.expect(self.spawn(start, operands)?.wait()?)
    }

    fn plan_command(&self, options: &[&str]) -> Result<Outcome> {
        let start = [&["plan", "-json", "-detailed-exitcode"], options].concat();
        self.expect(self.spawn(&start, &[])?.wait()?.with_detailed_exit_code())
    }

    fn expect(&self, outcome: Outcome) -> Result<Outcome> {
        match (self.expectation, outcome.succeeded()) {
            (Expectation::Success, false) => Err(outcome.into_error("the command failed")),
            (Expectation::Failure, true) => {
                Err(outcome.into_error("the command succeeded, but had to fail"))
            }
            _ => Ok(outcome),
        }
    }

    /// A step with the same variables, and no options.
    fn follow_up(&self) -> Self {
        Self {
            env: self.env.clone(),
            ..Self::new(self.runner)
        }
    }

    fn converged(&self, applied: Outcome) -> Result<Outcome> {
        if !self.must_converge || !applied.succeeded() {
            return Ok(applied);
        }
        let arguments = self
            .arguments
            .iter()
            .filter(|it| it.starts_with("-var") || it.starts_with("-target"))
            .cloned()
            .collect();
        let again = Self {
            arguments,
            ..self.follow_up()
        };
        let probe = again.plan_command(&[])?;
        if !probe.has_changes() {
            return Ok(applied);
        }
        let difference = again.plan()?.difference();
        Err(probe.into_error(format!(
            "the plan after the apply is not empty:\n{difference}"
        )))
    }
}
