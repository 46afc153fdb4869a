//! `davkeep-test.toml`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;
use toml::Spanned;

use crate::error::{Error, Result};
use crate::module::{Module, read_text};

const NAME: &str = "davkeep-test.toml";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TestFile {
    pub(super) allow: Vec<String>,
    /// The module may import, and may use other servers than the test's.
    pub(super) real: bool,
    #[serde(rename = "step")]
    pub(super) steps: Vec<TestStep>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TestStep {
    pub(super) name: Option<String>,
    pub(super) before: Option<String>,
    pub(super) vars: BTreeMap<Spanned<String>, toml::Value>,
    pub(super) plan: Option<BTreeMap<String, Change>>,
    pub(super) changed: Option<BTreeSet<Spanned<String>>>,
    pub(super) after: Option<String>,
    pub(super) error: Option<Spanned<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Change {
    Create,
    Update,
    Replace,
    Delete,
}

impl TestFile {
    /// Without a file, or without a `[[step]]` in it, there is one step.
    pub(super) fn read(folder: &Path) -> Result<Self> {
        let module = Module::read(folder)
            .map_err(|error| Error::Missing(format!("{}: {error}", folder.display())))?;
        let path = folder.join(NAME);
        // A script of several lines would keep the carriage returns.
        let text = if path.exists() {
            read_text(&path)?.replace("\r\n", "\n")
        } else {
            String::new()
        };
        // The parser's own text quotes the line, which may hold a secret.
        let refuse = |offset: usize, reason: &str| {
            let line = 1 + text[..offset].matches('\n').count();
            Error::Missing(format!(
                "{}, line {line}: {}",
                path.display(),
                reason.replace(char::is_control, " ")
            ))
        };
        let parsed = toml::from_str::<Self>(&text);
        let mut file = parsed
            .map_err(|error| refuse(error.span().map_or(0, |it| it.start), error.message()))?;
        for step in &file.steps {
            if let Some(name) = step
                .vars
                .keys()
                .find(|it| !module.variables.contains_key(it.get_ref()))
            {
                return Err(refuse(
                    name.span().start,
                    &format!("the module has no variable {:?}", name.get_ref()),
                ));
            }
            if let Some(path) = step
                .changed
                .iter()
                .flatten()
                .find(|it| !it.get_ref().starts_with('/'))
            {
                return Err(refuse(
                    path.span().start,
                    "a path on the server starts with /",
                ));
            }
            if let Some(error) = step
                .error
                .as_ref()
                .filter(|it| it.get_ref().trim().is_empty())
            {
                return Err(refuse(
                    error.span().start,
                    "error must have some text that the failure says",
                ));
            }
        }
        if file.steps.is_empty() {
            file.steps.push(TestStep::default());
        }
        Ok(file)
    }
}

impl TestStep {
    /// As a `.tfvars.json` file has them.
    pub(super) fn values(&self) -> serde_json::Value {
        fn convert(value: &toml::Value) -> serde_json::Value {
            match value {
                toml::Value::Datetime(time) => time.to_string().into(),
                toml::Value::Array(items) => items.iter().map(convert).collect(),
                toml::Value::Table(entries) => entries
                    .iter()
                    .map(|(key, it)| (key.clone(), convert(it)))
                    .collect(),
                plain => serde_json::json!(plain),
            }
        }
        self.vars
            .iter()
            .map(|(name, value)| (name.get_ref().clone(), convert(value)))
            .collect()
    }
}
