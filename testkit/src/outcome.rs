use std::fmt;

use serde::Deserialize;
use serde_json::Value;

use crate::{Error, Request};

/// What a command did and said. Each assertion prints all of it on failure, and returns it for the next.
#[derive(Clone)]
#[non_exhaustive]
pub struct Outcome {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// Errors and warnings. A command without `-json` has them only in its text.
    pub diagnostics: Vec<Diagnostic>,
    /// The planned action of each resource that has one.
    pub actions: Vec<(String, Action)>,
    /// The outputs whose values are planned to change.
    pub changed_outputs: Vec<String>,
    /// How many of the actions read a data source in a `check` block. Every plan has those.
    check_reads: usize,
    /// Whether `-detailed-exitcode` said that there are changes.
    cli_saw_changes: bool,
    pub(crate) requests: Option<Vec<Request>>,
    command: String,
    rerun_advice: String,
}

/// An error or a warning.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Diagnostic {
    /// `error` or `warning`.
    pub severity: String,
    pub summary: String,
    #[serde(default)]
    pub detail: String,
    /// The resource that it is about.
    pub address: Option<String>,
    /// The line of the configuration that it points at.
    #[serde(skip)]
    pub source: Option<String>,
}

/// What a plan does to a resource.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    Create,
    Update,
    Replace,
    Delete,
    /// An import with no other change.
    Import,
    /// A move with no other change.
    Move,
    /// Drops it from state, and leaves the object.
    #[serde(alias = "remove")]
    Forget,
    /// A data source that is read during the apply.
    Read,
}

impl Outcome {
    pub(crate) fn new(
        command: String,
        code: Option<i32>,
        stdout: String,
        stderr: String,
        rerun_advice: String,
    ) -> Self {
        let mut diagnostics = Vec::new();
        let mut actions = Vec::new();
        let mut changed_outputs = Vec::new();
        let mut check_reads = 0;
        // Most commands print a message per line; `validate` prints one document.
        for message in serde_json::Deserializer::from_str(&stdout)
            .into_iter::<Value>()
            .map_while(Result::ok)
        {
            let listed = message["diagnostics"].as_array().into_iter().flatten();
            diagnostics.extend(listed.chain([&message["diagnostic"]]).filter_map(|it| {
                let source = it["snippet"]["code"]
                    .as_str()
                    .map(|code| code.trim().to_owned());
                Some(Diagnostic {
                    source,
                    ..Diagnostic::deserialize(it).ok()?
                })
            }));
            if message["type"] == "planned_change" {
                let address = message["change"]["resource"]["addr"]
                    .as_str()
                    .map(str::to_owned);
                actions.extend(address.zip(Action::deserialize(&message["change"]["action"]).ok()));
                check_reads +=
                    usize::from(message["change"]["reason"] == "read_because_check_nested");
            }
            if message["type"] == "outputs" {
                // Only a planned output has an action.
                let outputs = message["outputs"].as_object().into_iter().flatten();
                let changed = outputs
                    .filter(|(_, it)| it["action"].as_str().is_some_and(|action| action != "noop"));
                changed_outputs.extend(changed.map(|(name, _)| name.clone()));
            }
        }
        Self {
            code,
            stdout,
            stderr,
            diagnostics,
            actions,
            changed_outputs,
            check_reads,
            cli_saw_changes: false,
            requests: None,
            command,
            rerun_advice,
        }
    }

    /// Takes the 2 of `plan -detailed-exitcode` as what it is: a success, with changes.
    pub(crate) fn with_detailed_exit_code(self) -> Self {
        if self.code == Some(2) {
            Self {
                code: Some(0),
                cli_saw_changes: true,
                ..self
            }
        } else {
            self
        }
    }

    pub(crate) fn has_changes(&self) -> bool {
        // The CLIs count the reads of a `check` block as changes, so with one their exit status is always 2.
        let cli_saw_changes = self.cli_saw_changes && self.check_reads == 0;
        cli_saw_changes || self.actions.len() > self.check_reads || !self.changed_outputs.is_empty()
    }

    pub(crate) fn into_error(self, problem: impl Into<String>) -> Error {
        Error::Command {
            problem: problem.into(),
            outcome: Box::new(self),
        }
    }

    /// Whether the command exited with 0.
    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// What is planned for a resource, if anything.
    pub fn action(&self, address: &str) -> Option<Action> {
        self.actions
            .iter()
            .find(|(planned, _)| planned == address)
            .map(|(_, action)| *action)
    }

    /// Asserts that nothing is planned, for a resource or an output. Reading a `check` block's data source is no change.
    #[track_caller]
    pub fn assert_empty(&self) -> &Self {
        self.check(!self.has_changes(), "expected no changes".to_owned())
    }

    /// Asserts that the resource is created.
    #[track_caller]
    pub fn assert_creates(&self, address: &str) -> &Self {
        self.assert_action(address, Some(Action::Create))
    }

    /// Asserts that the resource is updated in place.
    #[track_caller]
    pub fn assert_updates(&self, address: &str) -> &Self {
        self.assert_action(address, Some(Action::Update))
    }

    /// Asserts that the resource is replaced, in either order.
    #[track_caller]
    pub fn assert_replaces(&self, address: &str) -> &Self {
        self.assert_action(address, Some(Action::Replace))
    }

    /// Asserts that the resource is destroyed.
    #[track_caller]
    pub fn assert_deletes(&self, address: &str) -> &Self {
        self.assert_action(address, Some(Action::Delete))
    }

    /// Asserts what is planned for a resource; `None` is nothing.
    #[track_caller]
    pub fn assert_action(&self, address: &str, expected: Option<Action>) -> &Self {
        let actual = self.action(address);
        self.check(
            actual == expected,
            format!("{address}: expected {expected:?}, but the plan has {actual:?}"),
        )
    }

    /// Asserts that an error contains `text`, however the CLI has wrapped its lines.
    #[track_caller]
    pub fn assert_error(&self, text: &str) -> &Self {
        let found = self.mentions("error", text)
            || (!self.succeeded() && unwrapped(&self.stderr).contains(&unwrapped(text)));
        self.check(found, format!("expected an error with {text:?}"))
    }

    /// Asserts that a warning contains `text`.
    #[track_caller]
    pub fn assert_warning(&self, text: &str) -> &Self {
        self.check(
            self.mentions("warning", text),
            format!("expected a warning with {text:?}"),
        )
    }

    /// Asserts that there is no warning.
    #[track_caller]
    pub fn assert_no_warnings(&self) -> &Self {
        self.check(
            !self.mentions("warning", ""),
            "expected no warning".to_owned(),
        )
    }

    /// The requests that this command sent to the server.
    ///
    /// # Panics
    /// Unless the bed was built with [`intercept`](crate::Builder::intercept).
    #[track_caller]
    pub fn requests(&self) -> &[Request] {
        self.requests
            .as_deref()
            .expect("requests are recorded only in a bed built with `intercept()`")
    }

    /// Asserts how many requests had this method.
    #[track_caller]
    pub fn assert_sent(&self, method: &str, expected: usize) -> &Self {
        let actual = self
            .requests()
            .iter()
            .filter(|it| it.method.eq_ignore_ascii_case(method))
            .count();
        self.check(
            actual == expected,
            format!("expected {expected} {method} requests, but {actual} arrived"),
        )
    }

    /// Asserts that no request had this method.
    #[track_caller]
    pub fn assert_sent_no(&self, method: &str) -> &Self {
        self.assert_sent(method, 0)
    }

    /// Asserts that no file's content went up or down.
    #[track_caller]
    pub fn assert_moved_no_body(&self) -> &Self {
        let is_transfer = |it: &Request| {
            it.method == "PUT" || (it.method == "GET" && matches!(it.status, Some(200 | 206)))
        };
        self.check(
            !self.requests().iter().any(is_transfer),
            "expected no upload and no download".to_owned(),
        )
    }

    fn mentions(&self, severity: &str, text: &str) -> bool {
        let matches = |it: &Diagnostic| {
            unwrapped(&format!("{} {}", it.summary, it.detail)).contains(&unwrapped(text))
        };
        self.diagnostics
            .iter()
            .any(|it| it.severity == severity && matches(it))
    }

    #[track_caller]
    pub(crate) fn check(&self, holds: bool, expectation: String) -> &Self {
        assert!(holds, "{expectation}\n{self}");
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let ending = self.code.map_or("ended by a signal".to_owned(), |code| {
            format!("exit status {code}")
        });
        writeln!(out, "$ {}\n{ending}", self.command)?;
        for (address, action) in &self.actions {
            writeln!(out, "planned: {action:?} {address}")?;
        }
        for name in &self.changed_outputs {
            writeln!(out, "planned: a change of output.{name}")?;
        }
        for it in &self.diagnostics {
            let about = it
                .address
                .as_ref()
                .map(|address| format!(" ({address})"))
                .unwrap_or_default();
            writeln!(out, "{}{about}: {}", it.severity, it.summary)?;
            it.source
                .iter()
                .map(String::as_str)
                .chain(it.detail.lines())
                .try_for_each(|line| writeln!(out, "    {line}"))?;
        }
        self.requests
            .iter()
            .flatten()
            .try_for_each(|request| writeln!(out, "request: {request}"))?;
        let text = if self.stdout.starts_with('{') {
            ""
        } else {
            &self.stdout
        };
        write!(out, "{text}{}{}", self.stderr, self.rerun_advice)
    }
}

impl fmt::Debug for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// The words of a message, without the colours, frame and line breaks of the CLI's text output.
fn unwrapped(text: &str) -> String {
    let mut parts = text.split('\x1b');
    let start = parts.next().unwrap_or_default();
    let plain: String = [start]
        .into_iter()
        .chain(parts.map(|part| part.split_once('m').unwrap_or_default().1))
        .collect();
    plain
        .split_whitespace()
        .filter(|word| *word != "│")
        .collect::<Vec<_>>()
        .join(" ")
}
