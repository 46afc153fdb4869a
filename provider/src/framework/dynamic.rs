//! Attributes that Terraform knows only as `dynamic`.
//!
//! The CLI drops the unknown keys of a typed object in silence, but passes a dynamic value on as it
//! was written. Resources get it converted to its declared type. Terraform must get it back as it
//! was, because another type counts as another value.

use std::collections::BTreeMap;

use serde_json::json;

use super::diagnostic::Diagnostic;
use super::schema::{Attribute, Kind, Presence, Schema};
use super::value::Value;

/// The dynamic attributes of one object, as Terraform sent them.
#[derive(Default)]
pub(super) struct DynamicAttributes {
    values: BTreeMap<&'static str, Value>,
    /// What is wrong with them, if the object is a configuration.
    pub(super) problems: Vec<Diagnostic>,
}

impl DynamicAttributes {
    /// Converts the dynamic attributes of `object` to their declared types.
    pub(super) fn take(schema: &Schema, object: &mut Value) -> Self {
        let mut written = Self::default();
        for (attribute, value) in dynamic_values(schema, object) {
            let (converted, problems) = convert(attribute, value);
            let original = std::mem::replace(value, converted);
            written.values.insert(attribute.name, original);
            written.problems.extend(problems);
        }
        written
    }

    /// Undoes [`take`](Self::take). An attribute that has changed since gets a type of its own.
    pub(super) fn restore(mut self, schema: &Schema, object: &mut Value) {
        for (attribute, value) in dynamic_values(schema, object) {
            *value = match self.values.remove(attribute.name) {
                // A state of schema version 0 has a bare map.
                None | Some(Value::Map(_)) => with_type(attribute, value),
                Some(original) if means_same(attribute, &original, value) => original,
                Some(_) => with_type(attribute, value),
            };
        }
    }

    /// Like [`restore`](Self::restore), for a plan of this configuration. Terraform takes only the
    /// prior value or the configured one, and sees no change only in the first.
    pub(super) fn restore_in_plan(mut self, mut prior: Self, schema: &Schema, plan: &mut Value) {
        for (attribute, value) in dynamic_values(schema, plan) {
            let stored = prior.values.remove(attribute.name).unwrap_or_default();
            *value = if means_same(attribute, &stored, value) {
                stored
            } else if value.is_null() {
                Value::Null
            } else {
                self.values.remove(attribute.name).unwrap_or_default()
            };
        }
    }
}

/// Reads the dynamic attributes of a state in JSON, where each is a `type` beside a `value`.
pub(super) fn read_stored_types(schema: &Schema, state: &mut Value) {
    for (_, stored) in dynamic_values(schema, state) {
        if stored.is_known() {
            *stored = Value::Dynamic {
                type_json: type_as_json(stored.get("type")).to_string(),
                value: Box::new(stored.take("value")),
            };
        }
    }
}

/// Converts a dynamic value to its declared type, by the CLI's own rules, and checks it.
///
/// Returns the value without the keys that are null or not declared, and all that is wrong with it.
/// No problem quotes a value.
pub(super) fn convert(attribute: &Attribute, value: &Value) -> (Value, Vec<Diagnostic>) {
    let mut conversion = Conversion::default();
    let converted = conversion.value(&attribute.kind, value, attribute.name);
    (converted, conversion.problems)
}

/// Each method takes the `path` of its value, such as `sftp.jump.port`.
#[derive(Default)]
struct Conversion {
    problems: Vec<Diagnostic>,
}

impl Conversion {
    fn value(&mut self, kind: &Kind, value: &Value, path: &str) -> Value {
        let converted = match (kind, value) {
            (_, Value::Null | Value::Unknown) => Some(value.clone()),
            (_, Value::Dynamic { value, .. }) => Some(self.value(kind, value, path)),
            (Kind::Object(attributes), Value::Map(entries)) => {
                Some(self.object(attributes, entries, path))
            }
            (Kind::Map(element), Value::Map(entries)) => Some(self.map(element, entries, path)),
            _ => primitive(kind, value),
        };
        converted.unwrap_or_else(|| {
            self.invalid(path, format!("It must be {}.", expected(kind)));
            Value::Null
        })
    }

    fn map(&mut self, element: &Kind, entries: &BTreeMap<String, Value>, path: &str) -> Value {
        let entry = |(key, value): (&String, _)| {
            let converted = self.value(element, value, &format!("{path}[{key:?}]"));
            (key.clone(), converted)
        };
        Value::Map(entries.iter().map(entry).collect())
    }

    fn object(
        &mut self,
        attributes: &[Attribute],
        entries: &BTreeMap<String, Value>,
        path: &str,
    ) -> Value {
        let mut has_unknown_key = false;
        for key in entries.keys() {
            if !attributes.iter().any(|attribute| attribute.name == key) {
                self.problems.push(unknown_key(attributes, key, path));
                has_unknown_key = true;
            }
        }
        let mut converted = BTreeMap::new();
        for attribute in attributes {
            let name = attribute.name;
            let value = entry_of(attribute, entries);
            let value = self.attribute(attribute, &value, &format!("{path}.{name}"));
            if !value.is_null() {
                converted.insert(name.to_owned(), value);
            } else if attribute.presence == Presence::Required && !has_unknown_key {
                let summary = format!("{path} needs {name}");
                let error = Diagnostic::error(summary, attribute.description);
                self.problems.push(error);
            }
        }
        Value::Map(converted)
    }

    fn attribute(&mut self, attribute: &Attribute, value: &Value, path: &str) -> Value {
        if attribute.presence == Presence::Refused && !value.is_null() {
            let error = Diagnostic::error(format!("{path} cannot be set"), attribute.description);
            // To `validate`, every variable is unknown, even one that is null.
            self.problems.push(match value {
                Value::Unknown => error.into_warning(),
                _ => error,
            });
            if attribute.sensitive {
                return Value::Null;
            }
        }
        let converted = self.value(&attribute.kind, value, path);
        if let Err(reason) = attribute.check(&converted) {
            self.invalid(path, reason);
        }
        converted
    }

    fn invalid(&mut self, path: &str, reason: String) {
        let error = Diagnostic::error(format!("invalid {path}"), reason);
        self.problems.push(error);
    }
}

fn dynamic_values<'a>(
    schema: &'a Schema,
    object: &'a mut Value,
) -> impl Iterator<Item = (&'a Attribute, &'a mut Value)> {
    let entries = match object {
        Value::Map(entries) => Some(entries),
        _ => None,
    };
    entries.into_iter().flatten().filter_map(|(name, value)| {
        let attribute = schema.attributes.iter().find(|it| it.name == name)?;
        attribute.is_dynamic.then_some((attribute, value))
    })
}

fn means_same(attribute: &Attribute, one: &Value, other: &Value) -> bool {
    convert(attribute, one).0 == convert(attribute, other).0
}

/// The conversion drops null keys. A state of schema version 0 marks a null `password` as sensitive,
/// and the loss of that mark would be planned as an update.
fn with_type(attribute: &Attribute, value: &Value) -> Value {
    match convert(attribute, value).0 {
        Value::Null => Value::Null,
        value => Value::Dynamic {
            type_json: type_of(&value).to_string(),
            value: Box::new(value),
        },
    }
}

/// The type that Terraform gives a literal with this value.
fn type_of(value: &Value) -> serde_json::Value {
    match value {
        Value::Null | Value::Unknown | Value::Dynamic { .. } => json!("dynamic"),
        Value::Bool(_) => json!("bool"),
        Value::Number(_) | Value::Fraction(_) => json!("number"),
        Value::String(_) => json!("string"),
        Value::List(items) => json!(["tuple", Vec::from_iter(items.iter().map(type_of))]),
        Value::Map(entries) => {
            let types = entries.iter().map(|(key, value)| (key, type_of(value)));
            json!(["object", BTreeMap::from_iter(types)])
        }
    }
}

/// Terraform's notation of a type has only text, lists and maps.
fn type_as_json(notation: &Value) -> serde_json::Value {
    match notation {
        Value::List(items) => items.iter().map(type_as_json).collect(),
        Value::Map(entries) => entries
            .iter()
            .map(|(key, value)| (key, type_as_json(value)))
            .collect(),
        other => other.as_str().into(),
    }
}

/// The attribute's value, under its name or one that a state may have for it. There, a list of
/// texts stands for their lines.
fn entry_of(attribute: &Attribute, entries: &BTreeMap<String, Value>) -> Value {
    if let Some(value) = entries.get(attribute.name) {
        return value.clone();
    }
    let mut stored_names = attribute.other_names.iter().filter(|it| it.is_stored);
    match stored_names.find_map(|other| entries.get(other.name)) {
        Some(Value::List(items)) if items.is_empty() => Value::Null,
        Some(Value::List(items)) => {
            let lines: Vec<_> = items.iter().filter_map(Value::as_str).collect();
            Value::String(lines.join("\n"))
        }
        other => other.cloned().unwrap_or_default(),
    }
}

fn primitive(kind: &Kind, value: &Value) -> Option<Value> {
    Some(match (kind, value) {
        (Kind::String, Value::String(_))
        | (Kind::Bool, Value::Bool(_))
        | (Kind::Number, Value::Number(_) | Value::Fraction(_)) => value.clone(),
        (Kind::String, Value::Bool(flag)) => Value::String(flag.to_string()),
        (Kind::String, Value::Number(number)) => Value::String(number.to_string()),
        (Kind::String, Value::Fraction(text)) => Value::String(text.clone()),
        (Kind::Bool, Value::String(text)) => match text.as_str() {
            "true" | "1" => Value::Bool(true),
            "false" | "0" => Value::Bool(false),
            _ => return None,
        },
        (Kind::Number, Value::String(text)) => {
            // This spells "22.0" and "2.2e1" as "22".
            let plain = text.parse::<f64>().ok()?.to_string();
            plain.parse().map_or(Value::Fraction(plain), Value::Number)
        }
        _ => return None,
    })
}

fn expected(kind: &Kind) -> &'static str {
    match kind {
        Kind::String => "a string",
        Kind::Bool => "true or false",
        Kind::Number => "a number",
        Kind::Object(_) => "an object, such as { key = \"value\" }",
        Kind::Map(_) => "a map",
        Kind::List(_) | Kind::Set(_) => "a list",
    }
}

fn unknown_key(attributes: &[Attribute], key: &str, path: &str) -> Diagnostic {
    let by_other_name = attributes.iter().find_map(|attribute| {
        let other = attribute.other_names.iter().find(|it| it.name == key)?;
        let detail = format!(
            "This attribute is called {}. {}",
            attribute.name, other.note
        );
        Some(detail.trim_end().to_owned())
    });
    let by_spelling = || {
        let nearest = nearest(attributes, key)?;
        let Attribute {
            name, description, ..
        } = nearest;
        Some(format!("The nearest known key is {name}: {description}"))
    };
    let detail = by_other_name.or_else(by_spelling).unwrap_or_default();
    Diagnostic::error(format!("{path} has the unknown key {key:?}"), detail)
}

/// Words in common count most, so that `url` finds `base_url`.
fn nearest<'a>(attributes: &'a [Attribute], key: &str) -> Option<&'a Attribute> {
    let key = key.to_lowercase().replace('-', "_");
    let likeness = |attribute: &Attribute| {
        let words = attribute.name.split('_');
        let shared = words.filter(|word| key.split('_').any(|it| it == *word));
        shared.map(|_| 1.0).sum::<f64>() + strsim::jaro_winkler(&key, attribute.name)
    };
    let candidates = attributes.iter();
    candidates.max_by(|one, other| likeness(one).total_cmp(&likeness(other)))
}
