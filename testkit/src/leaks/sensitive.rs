//! Finds the values in a state or a plan that Terraform itself marks as sensitive.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Cursor, Read};

use memchr::memmem;
use prost::Message;
use serde_json::Value;

use super::secret::{texts_of_json, texts_of_msgpack};
use crate::module::{Module, Variable};
use crate::state::instances;

/// Their addresses. `None` for what is no state or plan, and an error for one that cannot be read.
pub(super) type Found = Result<Option<BTreeSet<String>>, String>;

/// The part of a saved plan's member `tfplan` that we read. It has no ephemeral variable.
#[derive(Message)]
struct SavedPlan {
    #[prost(btree_map = "string, message", tag = "2")]
    variables: BTreeMap<String, Packed>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Packed {
    #[prost(bytes, tag = "1")]
    msgpack: Vec<u8>,
}

impl Packed {
    pub(crate) fn value(&self) -> Option<rmpv::Value> {
        rmpv::decode::read_value(&mut &*self.msgpack).ok()
    }
}

/// For a state file, and for what `show -json` and `test -json` print.
pub(super) fn in_json(bytes: &[u8]) -> Found {
    let marks = [
        "\"terraform_version\"",
        "\"format_version\"",
        "\"state_format_version\"",
        "\"encryption_version\"",
    ];
    let text = davkeep_disk::text::decode_lossy(bytes);
    if !text.trim_start().starts_with('{')
        || !marks
            .iter()
            .any(|mark| memmem::find(text.as_bytes(), mark.as_bytes()).is_some())
    {
        return Ok(None);
    }
    let mut names = BTreeSet::new();
    for document in serde_json::Deserializer::from_str(&text).into_iter::<Value>() {
        let document = document.map_err(|error| {
            format!(
                "it is a state or a plan whose JSON is damaged in line {}",
                error.line()
            )
        })?;
        if document.get("encrypted_data").is_some() {
            return Err("it is an encrypted state or plan".to_owned());
        }
        for (address, instance) in instances(&document) {
            for steps in instance["sensitive_attributes"]
                .as_array()
                .into_iter()
                .flatten()
            {
                names.extend(follow(address.clone(), &instance["attributes"], steps));
            }
        }
        walk(&document, &mut names);
    }
    // It is marked only so that a plan does not print it.
    names.retain(|name| !(name.contains("remotefs_tree.") && name.ends_with(".manifest")));
    Ok(Some(names))
}

/// The variables of a saved plan. The states in it are members of the archive, like any other.
pub(super) fn in_saved_plan(zip: &[u8]) -> Found {
    let Ok(mut archive) = zip::ZipArchive::new(Cursor::new(zip)) else {
        return Ok(None);
    };
    if archive.index_for_name("tfplan").is_none() {
        return Ok(None);
    }
    let mut read = || -> Option<Result<_, String>> {
        let mut plan = SavedPlan::default();
        let mut module = Module::default();
        for index in 0..archive.len() {
            let mut member = archive.by_index(index).ok()?;
            let name = String::from_utf8_lossy(member.name_raw()).into_owned();
            let mut bytes = Vec::new();
            member.read_to_end(&mut bytes).ok()?;
            if name == "tfplan" {
                plan = SavedPlan::decode(&*bytes).ok()?;
            } else if let Some(name) = name.strip_prefix("tfconfig/m-/")
                && let Err(error) = module.add_file(name, &davkeep_disk::text::decode_lossy(&bytes))
            {
                return Some(Err(error.to_string()));
            }
        }
        Some(Ok((plan, module)))
    };
    let (plan, module) = read().ok_or("it is a saved plan that cannot be read")??;
    // A default is in the plan's copy of the module.
    let is_stored =
        |name: &String, variable: &Variable| match plan.variables.get(name).and_then(Packed::value)
        {
            Some(value) if !value.is_nil() => !texts_of_msgpack(&value).is_empty(),
            _ => has_text(&variable.default),
        };
    let variables = module.variables.iter();
    let stored =
        variables.filter(|(name, it)| it.is_sensitive && !it.is_ephemeral && is_stored(name, it));
    Ok(Some(
        stored.map(|(name, _)| format!("var.{name}")).collect(),
    ))
}

/// Takes one path of a state's `sensitive_attributes`. Returns its name if a value is there.
fn follow(mut name: String, mut value: &Value, steps: &Value) -> Option<String> {
    for step in steps.as_array()? {
        let key = step["value"].get("value").unwrap_or(&step["value"]);
        // State wraps the value of a dynamic attribute together with its type.
        let outer = if value.get("type").is_some() && key != "value" {
            value.get("value").unwrap_or(value)
        } else {
            value
        };
        let inner = match key {
            Value::String(key) => value.get(key).or(outer.get(key)),
            key => key.as_u64().and_then(|index| outer.get(index as usize)),
        };
        // The member of a set is named by its own value, so the whole set counts.
        let Some(inner) =
            inner.filter(|_| step["type"] == "get_attr" || value.is_object() || key.is_u64())
        else {
            break;
        };
        name += &key
            .as_str()
            .map_or(format!("[{key}]"), |key| format!(".{key}"));
        value = inner;
    }
    let is_wrapped = value
        .as_object()
        .is_some_and(|it| it.len() == 2 && it.contains_key("type"));
    has_text(if is_wrapped {
        value.get("value").unwrap_or(value)
    } else {
        value
    })
    .then_some(name)
}

/// Finds outputs, variables and the resources of `show -json`, at any depth.
fn walk(json: &Value, names: &mut BTreeSet<String>) {
    let entries = |key: &str| json[key].as_object().into_iter().flatten();
    for (name, output) in entries("outputs") {
        if output["sensitive"] == true && has_text(&output["value"]) {
            names.insert(format!("output.{name}"));
        }
    }
    for (name, variable) in entries("variables") {
        let declared = &json["configuration"]["root_module"]["variables"][name];
        if declared["sensitive"] == true && has_text(&variable["value"]) {
            names.insert(format!("var.{name}"));
        }
    }
    if let (Some(address), Some(_)) = (json["address"].as_str(), json.get("mode")) {
        mark(
            address.to_owned(),
            &json["values"],
            &json["sensitive_values"],
            names,
        );
        mark(
            address.to_owned(),
            &json["change"]["after"],
            &json["change"]["after_sensitive"],
            names,
        );
        return;
    }
    match json {
        Value::Array(items) => items.iter().for_each(|item| walk(item, names)),
        Value::Object(entries) => {
            let inner = entries.iter().filter(|(key, _)| {
                !["instances", "configuration", "value"].contains(&key.as_str())
            });
            inner.for_each(|(_, value)| walk(value, names));
        }
        _ => {}
    }
}

/// `marks` has the shape of `value`, with `true` in the place of each sensitive part.
fn mark(name: String, value: &Value, marks: &Value, names: &mut BTreeSet<String>) {
    match marks {
        Value::Bool(true) if has_text(value) => drop(names.insert(name)),
        Value::Object(entries) => entries
            .iter()
            .for_each(|(key, marks)| mark(format!("{name}.{key}"), &value[key], marks, names)),
        Value::Array(items) => items.iter().enumerate().for_each(|(index, marks)| {
            mark(format!("{name}[{index}]"), &value[index], marks, names)
        }),
        _ => {}
    }
}

fn has_text(value: &Value) -> bool {
    !texts_of_json(value).is_empty()
}
