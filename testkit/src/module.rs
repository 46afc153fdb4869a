//! Reads a module's variables, which Terraform's plan JSON does not tell in full.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use hcl::eval::{Context, Evaluate};
use serde_json::{Map, Value};

use crate::error::{Error, Result};

/// A module that calls itself ends here.
const MAX_DEPTH: usize = 16;

#[derive(Default)]
pub(crate) struct Module {
    pub(crate) variables: BTreeMap<String, Variable>,
    /// The modules that it calls by a relative path.
    pub(crate) calls: Vec<Call>,
}

pub(crate) struct Call {
    pub(crate) source: String,
    /// Each argument that is one of the caller's variables, and that variable.
    passed: Vec<(String, String)>,
}

#[derive(Default)]
pub(crate) struct Variable {
    pub(crate) is_ephemeral: bool,
    pub(crate) is_sensitive: bool,
    pub(crate) default: Value,
}

impl Module {
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let mut module = Self::default();
        let mut files = files_in(folder, &[".tf", ".tf.json", ".tofu", ".tofu.json"])?;
        if files.is_empty() {
            return Err(Error::Missing("it has no .tf file".to_owned()));
        }
        files.sort_by_key(|file| file.to_string_lossy().contains("override."));
        for file in files {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            module.add_file(&name, &read_text(&file)?)?;
        }
        Ok(module)
    }

    /// The variables whose values are ephemeral or sensitive in a module that they are passed to.
    pub(crate) fn secret_below(&self, folder: &Path, depth: usize) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for call in self
            .calls
            .iter()
            .filter(|it| !it.passed.is_empty() && depth < MAX_DEPTH)
        {
            let folder = folder.join(&call.source);
            let child = Self::read(&folder)?;
            let below = child.secret_below(&folder, depth + 1)?;
            for (argument, own) in &call.passed {
                let variable = child.variables.get(argument);
                if below.contains(argument)
                    || variable.is_some_and(|it| it.is_ephemeral || it.is_sensitive)
                {
                    names.insert(own.clone());
                }
            }
        }
        Ok(names)
    }

    /// A later file overrides an earlier one.
    pub(crate) fn add_file(&mut self, name: &str, text: &str) -> Result {
        for (kind, label, attributes) in blocks(name, text)? {
            if kind == "module" {
                self.calls.extend(Call::new(&attributes));
                continue;
            }
            let variable = self.variables.entry(label).or_default();
            for (key, value) in attributes {
                let is_true = value == true || value == "true";
                match key.as_str() {
                    "ephemeral" => variable.is_ephemeral = is_true,
                    "sensitive" => variable.is_sensitive = is_true,
                    "default" => variable.default = value,
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

impl Call {
    fn new(attributes: &Map<String, Value>) -> Option<Self> {
        let source = attributes
            .get("source")?
            .as_str()
            .filter(|it| it.starts_with('.'))?;
        let passed = attributes.iter().filter_map(|(argument, value)| {
            let name = value.as_str()?.strip_prefix("${var.")?.strip_suffix('}')?;
            Some((argument.clone(), name.to_owned()))
        });
        Some(Self {
            source: source.to_owned(),
            passed: passed.collect(),
        })
    }
}

/// The values in a `.tfvars` or `.tfvars.json` file.
pub(crate) fn read_values(file: &Path) -> Result<Map<String, Value>> {
    let (name, text) = (
        file.file_name().unwrap_or_default().to_string_lossy(),
        read_text(file)?,
    );
    if name.ends_with(".json") {
        return parse_json(&name, &text);
    }
    evaluate(&name, parse_hcl(&name, &text)?.attributes())
}

/// What a variable's text in the environment or on a command line may stand for.
pub(crate) fn read_value(text: &str) -> Value {
    let is_complex = text.trim_start().starts_with(['{', '[']);
    let body = is_complex
        .then(|| parse_hcl("", &format!("it = {text}\n")).ok())
        .flatten();
    let parsed = body.and_then(|body| evaluate("", body.attributes()).ok());
    Value::Array(vec![text.into(), parsed.into()])
}

/// The files with one of these endings that Terraform reads, by name.
pub(crate) fn files_in(folder: &Path, endings: &[&str]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder).map_err(Error::file("read", folder))? {
        let name = entry?.file_name();
        let text = name.to_string_lossy();
        if !text.starts_with('.') && endings.iter().any(|ending| text.ends_with(ending)) {
            files.push(folder.join(name));
        }
    }
    files.sort();
    Ok(files)
}

pub(crate) fn read_text(file: &Path) -> Result<String> {
    davkeep_disk::text::read(file).map_err(|error| Error::Missing(error.to_string()))
}

/// Its type, its name, and the attributes that matter.
type Block = (String, String, Map<String, Value>);

/// Each `variable` and `module` block.
fn blocks(name: &str, text: &str) -> Result<Vec<Block>> {
    let mut blocks = Vec::new();
    if name.ends_with(".json") {
        let json = parse_json(name, text)?;
        for kind in ["variable", "module"] {
            for (label, body) in objects(json.get(kind)).flatten() {
                blocks.extend(
                    objects(Some(body)).map(|it| (kind.to_owned(), label.clone(), it.clone())),
                );
            }
        }
        return Ok(blocks);
    }
    for block in parse_hcl(name, text)?.blocks() {
        let all = block.body.attributes();
        let attributes = match block.identifier() {
            "variable" => evaluate(
                name,
                all.filter(|it| ["ephemeral", "sensitive", "default"].contains(&it.key())),
            )?,
            // These are as a `.tf.json` file would spell them.
            "module" => all
                .filter_map(|it| {
                    Some((
                        it.key().to_owned(),
                        serde_json::to_value(hcl::Value::from(it.expr.clone())).ok()?,
                    ))
                })
                .collect(),
            _ => continue,
        };
        let label = block.labels.first().map_or("", |label| label.as_str());
        blocks.push((block.identifier().to_owned(), label.to_owned(), attributes));
    }
    Ok(blocks)
}

/// In JSON, a block is an object or a list of objects.
fn objects(value: Option<&Value>) -> impl Iterator<Item = &Map<String, Value>> {
    let items = value.and_then(Value::as_array).into_iter().flatten();
    value.into_iter().chain(items).filter_map(Value::as_object)
}

fn evaluate<'a>(
    name: &str,
    attributes: impl Iterator<Item = &'a hcl::Attribute>,
) -> Result<Map<String, Value>> {
    let mut values = Map::new();
    for attribute in attributes {
        let key = attribute.key();
        let value = attribute.expr.evaluate(&Context::new());
        let value = value.map_err(|_| {
            Error::Missing(format!(
                "cannot read {name}: the value of {key} is no constant"
            ))
        })?;
        values.insert(key.to_owned(), serde_json::to_value(value)?);
    }
    Ok(values)
}

/// The parser's own text would quote the line, which may hold a secret.
pub(crate) fn parse_hcl(name: &str, text: &str) -> Result<hcl::Body> {
    hcl::parse(&text.replace("\r\n", "\n")).map_err(|error| {
        Error::Missing(match error {
            hcl::Error::Parse(error) => format!(
                "cannot read {name}, line {}: {}",
                error.location().line(),
                error.message()
            ),
            _ => format!("cannot read {name}"),
        })
    })
}

fn parse_json(name: &str, text: &str) -> Result<Map<String, Value>> {
    serde_json::from_str(text).map_err(|error| {
        Error::Missing(format!(
            "cannot read {name}, line {}: it is no JSON object",
            error.line()
        ))
    })
}
