//! The result of one command, with the requests that it sent, and the assertions on it.

use std::fmt;

use davkeep::intercept::{Interceptor, RecordedRequest};
use serde::Deserialize;
use serde_json::Value;

/// What a command did and printed.
///
/// An assertion that fails prints the whole outcome. One that holds returns it, so they can be
/// chained.
#[derive(Clone)]
#[non_exhaustive]
pub struct Outcome {
    /// The exit status. It is `None` if a signal ended the command.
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
        let mut outcome = Self {
            code,
            stdout: String::new(),
            stderr,
            diagnostics: Vec::new(),
            actions: Vec::new(),
            changed_outputs: Vec::new(),
            check_reads: 0,
            cli_saw_changes: false,
            requests: None,
            command,
            rerun_advice,
        };
        // Most commands print one message per line, but `validate` prints one document.
        let messages = serde_json::Deserializer::from_str(&stdout).into_iter::<Value>();
        for message in messages.map_while(Result::ok) {
            outcome.read_diagnostics(&message);
            match message["type"].as_str() {
                Some("planned_change") => outcome.read_planned_change(&message["change"]),
                Some("outputs") => outcome.read_outputs(&message["outputs"]),
                _ => {}
            }
        }
        outcome.stdout = stdout;
        outcome
    }

    fn read_diagnostics(&mut self, message: &Value) {
        let listed = message["diagnostics"].as_array().into_iter().flatten();
        for json in listed.chain([&message["diagnostic"]]) {
            if let Ok(mut diagnostic) = Diagnostic::deserialize(json) {
                let code = json["snippet"]["code"].as_str();
                diagnostic.source = code.map(|code| code.trim().to_owned());
                self.diagnostics.push(diagnostic);
            }
        }
    }

    fn read_planned_change(&mut self, change: &Value) {
        if let Some(address) = change["resource"]["addr"].as_str()
            && let Ok(action) = Action::deserialize(&change["action"])
        {
            self.actions.push((address.to_owned(), action));
        }
        if change["reason"] == "read_because_check_nested" {
            self.check_reads += 1;
        }
    }

    fn read_outputs(&mut self, outputs: &Value) {
        for (name, output) in outputs.as_object().into_iter().flatten() {
            // Only a planned output has an action.
            let action = output["action"].as_str();
            if action.is_some_and(|action| action != "noop") {
                self.changed_outputs.push(name.clone());
            }
        }
    }

    /// Interprets the status of `plan -detailed-exitcode`, where 2 means success with changes.
    pub(crate) fn with_detailed_exit_code(mut self) -> Self {
        if self.code == Some(2) {
            self.code = Some(0);
            self.cli_saw_changes = true;
        }
        self
    }

    pub(crate) fn has_changes(&self) -> bool {
        // The CLIs count the reads of a `check` block as changes. With such a block their exit
        // status is always 2, and says nothing.
        let cli_saw_changes = self.cli_saw_changes && self.check_reads == 0;
        cli_saw_changes || self.actions.len() > self.check_reads || !self.changed_outputs.is_empty()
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

    /// Asserts that nothing is planned, for a resource or an output. Reading a `check` block's data
    /// source is no change.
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

    /// Asserts what is planned for a resource. `None` means that nothing is.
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
        self.check(
            self.has_error(text),
            format!("expected an error with {text:?}"),
        )
    }

    pub(crate) fn has_error(&self, text: &str) -> bool {
        self.mentions("error", text)
            || (!self.succeeded() && plain_words(&self.stderr).contains(&plain_words(text)))
    }

    /// The errors alone, as a person reads them.
    pub(crate) fn errors(&self) -> String {
        let errors = self.diagnostics.iter().filter(|it| it.severity == "error");
        let text = fmt::from_fn(|out| errors.clone().try_for_each(|it| write_diagnostic(out, it)));
        format!("{text}{}", self.stderr)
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
            .filter(|request| request.method.eq_ignore_ascii_case(method))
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

    /// Asserts that no file's content was uploaded or downloaded.
    #[track_caller]
    pub fn assert_moved_no_body(&self) -> &Self {
        let is_transfer = |request: &Request| match request.method.as_str() {
            "PUT" => true,
            "GET" => matches!(request.status, Some(200 | 206)),
            _ => false,
        };
        self.check(
            !self.requests().iter().any(is_transfer),
            "expected no upload and no download".to_owned(),
        )
    }

    fn mentions(&self, severity: &str, text: &str) -> bool {
        let text = plain_words(text);
        self.diagnostics.iter().any(|diagnostic| {
            let message = format!("{} {}", diagnostic.summary, diagnostic.detail);
            diagnostic.severity == severity && plain_words(&message).contains(&text)
        })
    }

    #[track_caller]
    pub(crate) fn check(&self, holds: bool, expectation: String) -> &Self {
        assert!(holds, "{expectation}\n{self}");
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "$ {}", self.command)?;
        match self.code {
            Some(code) => writeln!(out, "exit status {code}")?,
            None => writeln!(out, "ended by a signal")?,
        }
        for (address, action) in &self.actions {
            writeln!(out, "planned: {action:?} {address}")?;
        }
        for name in &self.changed_outputs {
            writeln!(out, "planned: a change of output.{name}")?;
        }
        for diagnostic in &self.diagnostics {
            write_diagnostic(out, diagnostic)?;
        }
        for request in self.requests.iter().flatten() {
            writeln!(out, "request: {request}")?;
        }
        // The lines above already say what JSON output holds.
        if !self.stdout.starts_with('{') {
            out.write_str(&self.stdout)?;
        }
        write!(out, "{}{}", self.stderr, self.rerun_advice)
    }
}

impl fmt::Debug for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// A request that reached the wire. Its body is not kept.
#[derive(Clone)]
#[non_exhaustive]
pub struct Request {
    pub method: String,
    /// Without percent-encoding.
    pub path: String,
    /// The status of the reply, once there is one, even if it never reached the client.
    pub status: Option<u16>,
    /// Whether a fault was applied to it.
    pub faulted: bool,
    headers: http::HeaderMap,
}

impl Request {
    pub(crate) fn all(interceptor: &Interceptor) -> Vec<Self> {
        let (recorded, _) = interceptor.requests();
        let requests = recorded.into_iter().filter(|entry| entry.refused.is_none());
        let convert = |request: RecordedRequest| Self {
            method: request.method,
            path: request.path,
            status: request.status,
            faulted: request.fault.is_some(),
            headers: request.headers,
        };
        requests.map(convert).collect()
    }

    /// A header's value.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// Headers are left out, since they may hold a password.
impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {} -> ", self.method, self.path)?;
        match self.status {
            Some(status) => write!(out, "{status}")?,
            None => write!(out, "no reply")?,
        }
        if self.faulted {
            write!(out, " (fault)")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

fn write_diagnostic(out: &mut fmt::Formatter, diagnostic: &Diagnostic) -> fmt::Result {
    out.write_str(&diagnostic.severity)?;
    if let Some(address) = &diagnostic.address {
        write!(out, " ({address})")?;
    }
    writeln!(out, ": {}", diagnostic.summary)?;
    if let Some(source) = &diagnostic.source {
        writeln!(out, "    {source}")?;
    }
    for line in diagnostic.detail.lines() {
        writeln!(out, "    {line}")?;
    }
    Ok(())
}

/// The words of a message, without the colours, frame and line breaks of the CLI's text output.
fn plain_words(text: &str) -> String {
    // A colour code starts with an escape character and ends with `m`.
    let mut parts = text.split('\x1b');
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        if let Some((_colour, rest)) = part.split_once('m') {
            plain += rest;
        }
    }
    let words: Vec<&str> = plain
        .split_whitespace()
        .filter(|word| *word != "│")
        .collect();
    words.join(" ")
}
