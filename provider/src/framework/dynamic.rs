//! Attributes that Terraform knows only as `dynamic`.
//!
//! The CLI drops the unknown keys of a typed object in silence, but passes a dynamic value on as it
//! was written. Resources get it converted to its declared type. Terraform must get it back as it
//! was, because another type counts as another value.

use std::collections::BTreeMap;

use serde_json::json;

use super::conversion::convert;
use super::diagnostic::Diagnostic;
use super::schema::{Attribute, Schema};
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
