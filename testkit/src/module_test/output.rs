//! What `davkeep-test` prints, and its JUnit file.

use std::fs;
use std::io::{Write, stdout};
use std::path::Path;
use std::time::{Duration, Instant};

use quick_xml::escape::escape;

use crate::error::{Error, Result};
use crate::leaks::{Leak, LeakKind};

pub(super) enum Verdict {
    Passed,
    Skipped,
    Failed(String),
    Leaked(String),
    Unchecked(String),
}

pub(super) struct Output {
    /// Each module on each CLI, with its cases.
    suites: Vec<(String, Vec<Case>)>,
    last: Instant,
}

struct Case {
    name: String,
    time: Duration,
    verdict: Verdict,
}

impl Verdict {
    pub(super) fn text(&self) -> &str {
        match self {
            Self::Passed | Self::Skipped => "",
            Self::Failed(text) | Self::Leaked(text) | Self::Unchecked(text) => text,
        }
    }

    pub(super) fn map(mut self, change: impl FnOnce(&str) -> String) -> Self {
        if let Self::Failed(text) | Self::Leaked(text) | Self::Unchecked(text) = &mut self {
            *text = change(text);
        }
        self
    }

    /// Its word, its element in JUnit's XML, and its exit status.
    fn spellings(&self) -> (&'static str, &'static str, u8) {
        match self {
            Self::Passed => ("ok", "", 0),
            Self::Skipped => ("skipped", "skipped", 0),
            Self::Failed(_) => ("FAILED", "failure", 1),
            Self::Leaked(_) => ("LEAK", "failure", 1),
            Self::Unchecked(_) => ("UNCHECKED", "error", 2),
        }
    }
}

impl From<Error> for Verdict {
    fn from(error: Error) -> Self {
        match error {
            Error::Command {
                mut problem,
                outcome,
            } => {
                if problem.contains("is not empty") && problem.contains(".revision") {
                    problem += "\nA generated secret is new in each run. Pin its file with keepers or content_version.";
                }
                Self::Failed(format!("{}\n{}", problem.trim_end(), outcome.errors()))
            }
            other => Self::Unchecked(other.to_string()),
        }
    }
}

impl Output {
    pub(super) fn start() -> Self {
        say(
            "remotefs uses a throwaway server. Any other provider, and any provisioner, acts for real; what it makes is destroyed at the end.",
        );
        Self {
            suites: Vec::new(),
            last: Instant::now(),
        }
    }

    pub(super) fn begin(&mut self, suite: String) {
        let suite = suite.replace(char::is_control, " ");
        say(&format!("\n{suite}"));
        self.suites.push((suite, Vec::new()));
        self.last = Instant::now();
    }

    pub(super) fn add(&mut self, name: &str, verdict: Verdict) {
        let time = std::mem::replace(&mut self.last, Instant::now()).elapsed();
        say(&format!(
            "  {:9}  {name} ({:.1} s)",
            verdict.spellings().0,
            time.as_secs_f64()
        ));
        if self.suites.is_empty() {
            self.suites.push(Default::default());
        }
        let (_, cases) = self.suites.last_mut().expect("there is one");
        cases.push(Case {
            name: name.to_owned(),
            time,
            verdict,
        });
    }

    pub(super) fn note(&self, text: &str) {
        say(&format!("  {text}"));
    }

    /// Returns the exit status.
    pub(super) fn finish(self, junit: Option<&Path>) -> Result<u8> {
        let mut counts = [0; 3];
        for (suite, cases) in &self.suites {
            for Case { name, verdict, .. } in cases
                .iter()
                .filter(|it| !matches!(it.verdict, Verdict::Skipped))
            {
                let (word, _, status) = verdict.spellings();
                counts[usize::from(status)] += 1;
                if status > 0 {
                    say(&format!(
                        "\n--- {word}: {suite}, {name}\n{}",
                        verdict.text().trim_end()
                    ));
                }
            }
        }
        let [passed, failed, unchecked] = counts;
        say(&format!(
            "\n{passed} passed, {failed} failed, {unchecked} could not be checked"
        ));
        if let Some(path) = junit {
            fs::write(path, self.junit()).map_err(Error::file("write", path))?;
        }
        Ok(if unchecked > 0 {
            2
        } else {
            u8::from(failed > 0)
        })
    }

    fn junit(&self) -> String {
        let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n");
        for (suite, cases) in &self.suites {
            let count = |element| {
                cases
                    .iter()
                    .filter(|it| it.verdict.spellings().1 == element)
                    .count()
            };
            let suite = escape(suite);
            xml += &format!(
                "<testsuite name=\"{suite}\" tests=\"{}\" failures=\"{}\" errors=\"{}\" skipped=\"{}\">\n",
                cases.len(),
                count("failure"),
                count("error"),
                count("skipped")
            );
            for Case {
                name,
                time,
                verdict,
            } in cases
            {
                xml += &format!(
                    "<testcase classname=\"{suite}\" name=\"{}\" time=\"{:.3}\">",
                    escape(name),
                    time.as_secs_f64()
                );
                if let (word, element @ ("skipped" | "failure" | "error"), _) = verdict.spellings()
                {
                    xml += &format!(
                        "<{element} message=\"{word}\">{}</{element}>",
                        escape(verdict.text())
                    );
                }
                xml += "</testcase>\n";
            }
            xml += "</testsuite>\n";
        }
        xml + "</testsuites>\n"
    }
}

pub(super) fn describe_leaks(leaks: &[Leak]) -> String {
    let mut text = String::new();
    for leak in leaks {
        let place = describe_place(&leak.place);
        let is_output = !place.contains("state") && !place.contains("saved plan");
        let attribute = leak.attribute.as_deref().filter(|_| !is_output);
        text += &format!("{}\n", attribute.unwrap_or(&place));
        text += &format!(
            "  in:     {place} ({})\n  form:   {}\n",
            leak.place, leak.form
        );
        text.extend(
            leak.source
                .iter()
                .map(|source| format!("  source: {source}\n")),
        );
        text += &format!("  to do:  {}\n", advice(leak, is_output));
    }
    text
}

/// A file of the record has a name such as `003-apply.log`.
fn describe_place(place: &str) -> String {
    if place.starts_with("work/") {
        return "a log in the module's folder".to_owned();
    }
    let name = place.split_once('-').map_or(place, |(_, rest)| rest);
    match name.split_once('.').unwrap_or_default() {
        ("show", "stdout") => "a saved plan".to_owned(),
        (_, kind) if kind.starts_with("tfplan") => "a saved plan".to_owned(),
        (_, "tfstate") => "the state".to_owned(),
        (command, "stdout" | "stderr") => format!("the output of {command}"),
        (command, "log") => format!("the log of {command}"),
        _ => "a provider's log".to_owned(),
    }
}

fn advice(leak: &Leak, is_output: bool) -> &'static str {
    let attribute = leak.attribute.as_deref().unwrap_or_default();
    match leak.kind {
        _ if is_output => "Find the provisioner or the provider that prints it, and keep it quiet.",
        _ if leak
            .source
            .as_ref()
            .is_some_and(|it| it.starts_with("a called module")) =>
        {
            "Add `ephemeral = true` to that variable of the root module."
        }
        _ if attribute.starts_with("var.") => {
            "Add `ephemeral = true`. A variable that is only sensitive is stored in each saved plan."
        }
        _ if attribute.starts_with("output.") => {
            "Every output is stored. Remove it, or list it in `allow`, at the top of davkeep-test.toml, if that is meant."
        }
        _ if attribute.contains("data.") && !attribute.contains("terraform_data.") => {
            "A data source is stored. Read the secret with an ephemeral resource."
        }
        _ if attribute.ends_with(".private") => {
            "The provider keeps it in private state. Upgrade the provider, or report that to its authors."
        }
        _ if leak.form.contains("MD5") || leak.form.contains("SHA-") => {
            "A weak secret can be guessed from its plain digest. Use a counter as the version."
        }
        LeakKind::WriteOnly => {
            "The provider stores what it was given as write-only. Upgrade it, or report that to its authors."
        }
        _ => {
            "Use an ephemeral resource or a write-only argument, or list it in `allow`, at the top of davkeep-test.toml, if it is stored on purpose."
        }
    }
}

/// A closed pipe must not keep the destroy from running.
fn say(line: &str) {
    let _ = writeln!(stdout(), "{line}");
}
