//! A saved plan, and the assertions on it.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::error::Result;
use crate::outcome::Outcome;

/// A saved plan. It is also the [`Outcome`] of the command that made it.
#[derive(Clone, Debug)]
pub struct Plan {
    outcome: Outcome,
    file: PathBuf,
    json: Value,
}

/// A resource before and after a plan.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Change {
    pub before: Value,
    pub after: Value,
    /// `true` in the place of each value that is not known until apply.
    pub after_unknown: Value,
    before_sensitive: Value,
    after_sensitive: Value,
}

impl Plan {
    pub(crate) fn new(outcome: Outcome, file: PathBuf, json: &str) -> Result<Self> {
        Ok(Self {
            outcome,
            file,
            json: serde_json::from_str(json)?,
        })
    }

    /// The saved plan's file.
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// All of `show -json`.
    pub fn json(&self) -> &Value {
        &self.json
    }

    /// What the plan holds for a resource.
    pub fn change(&self, address: &str) -> Option<Change> {
        let found = self.json["resource_changes"]
            .as_array()?
            .iter()
            .find(|change| change["address"] == address)?;
        Change::deserialize(&found["change"]).ok()
    }

    /// Asserts the planned value of an attribute.
    #[track_caller]
    pub fn assert_attribute(
        &self,
        address: &str,
        attribute: &str,
        expected: impl Into<Value>,
    ) -> &Self {
        let expected = expected.into();
        let change = self.change(address);
        let actual = change
            .as_ref()
            .and_then(|change| change.after.get(attribute));
        let shown = match &change {
            Some(change) => change.show_after(attribute),
            None => "nothing".to_owned(),
        };
        self.check(
            actual == Some(&expected),
            format!("{address}.{attribute}: expected {expected}, but the plan has {shown}"),
        );
        self
    }

    /// Asserts that an attribute is not known until apply.
    #[track_caller]
    pub fn assert_unknown(&self, address: &str, attribute: &str) -> &Self {
        let change = self.change(address).unwrap_or_default();
        let expectation = format!(
            "{address}.{attribute}: expected unknown, but the plan has {}",
            change.show_after(attribute)
        );
        self.check(change.after_unknown[attribute] == true, expectation);
        self
    }

    /// A line for each attribute and output that the plan changes. Sensitive values are not shown.
    pub fn difference(&self) -> String {
        let mut lines = String::new();
        for (address, _) in &self.actions {
            let change = self.change(address).unwrap_or_default();
            for name in change.changed_attributes() {
                let before = show(&change.before[name], &change.before_sensitive[name]);
                let after = change.show_after(name);
                lines += &format!("  {address}.{name}: {before} -> {after}\n");
            }
        }
        for name in &self.changed_outputs {
            let change =
                Change::deserialize(&self.json["output_changes"][name]).unwrap_or_default();
            let before = show(&change.before, &change.before_sensitive);
            let is_unknown = change.after_unknown == true;
            let after = if is_unknown {
                "(unknown)".to_owned()
            } else {
                show(&change.after, &change.after_sensitive)
            };
            lines += &format!("  output.{name}: {before} -> {after}\n");
        }
        lines
    }
}

impl Deref for Plan {
    type Target = Outcome;

    fn deref(&self) -> &Outcome {
        &self.outcome
    }
}

impl Change {
    /// The sorted names of the attributes that change, or that are unknown until apply.
    fn changed_attributes(&self) -> BTreeSet<&str> {
        let mut names = BTreeSet::new();
        for side in [&self.before, &self.after, &self.after_unknown] {
            if let Some(attributes) = side.as_object() {
                names.extend(attributes.keys().map(String::as_str));
            }
        }
        names.retain(|&name| {
            self.before[name] != self.after[name] || self.after_unknown[name] == true
        });
        names
    }

    fn show_after(&self, name: &str) -> String {
        if self.after_unknown[name] == true {
            "(unknown)".to_owned()
        } else {
            show(&self.after[name], &self.after_sensitive[name])
        }
    }
}

/// A value as JSON. It is hidden if `sensitive` marks any part of it.
fn show(value: &Value, sensitive: &Value) -> String {
    if sensitive.to_string().contains("true") {
        "(sensitive)".to_owned()
    } else {
        value.to_string()
    }
}
