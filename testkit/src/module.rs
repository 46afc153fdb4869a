//! Reads a module's variables, which Terraform's plan JSON does not tell in full.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hcl::eval::{Context, Evaluate};
use serde_json::{Map, Value};

use crate::error::{Error, Result};

#[derive(Default)]
pub(crate) struct Module {
    pub(crate) variables: BTreeMap<String, Variable>,
    /// The `source` of each module that it calls.
    pub(crate) calls: Vec<String>,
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
            return Err(Error::Missing(format!(
                "{} has no .tf file",
                folder.display()
            )));
        }
        files.sort_by_key(|file| file.to_string_lossy().contains("override."));
        for file in files {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            module.add_file(&name, &read_text(&file)?)?;
        }
        Ok(module)
    }

    /// A later file overrides an earlier one.
    pub(crate) fn add_file(&mut self, name: &str, text: &str) -> Result {
        for (kind, label, attributes) in blocks(name, text)? {
            if kind == "module" {
                self.calls.extend(
                    attributes
                        .get("source")
                        .and_then(Value::as_str)
                        .map(str::to_owned),
                );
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
        let keys: &[&str] = match block.identifier() {
            "variable" => &["ephemeral", "sensitive", "default"],
            "module" => &["source"],
            _ => continue,
        };
        let attributes = evaluate(
            name,
            block
                .body
                .attributes()
                .filter(|it| keys.contains(&it.key())),
        );
        let label = block.labels.first().map_or("", |label| label.as_str());
        // OpenTofu lets a module's source refer to variables.
        let attributes = if block.identifier() == "module" {
            attributes.unwrap_or_default()
        } else {
            attributes?
        };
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
