//! Values, schemas and diagnostics in their wire form.

use std::collections::BTreeMap;
use std::fmt;
use std::mem::{replace, take};
use std::time::{SystemTime, UNIX_EPOCH};

use rmpv::Value as Packed;
use serde_json::json;

use super::wire::attribute_path::Step;
use super::wire::attribute_path::step::Selector;
use super::wire::diagnostic::Severity;
use super::wire::nested_type::Nesting;
use super::wire::{self, DynamicValue, Identity, RawState, Timestamp};
use crate::framework::{
    Attribute, Diagnostic, Diagnostics, Dispatcher, Kind, Name, Presence, Registered, Result,
    SCHEMA_VERSION, Schema, Value,
};

pub(super) fn decode(value: Option<DynamicValue>) -> Result<Value> {
    let msgpack = value.unwrap_or_default().msgpack;
    if msgpack.is_empty() {
        return Ok(Value::Null);
    }
    let packed = rmpv::decode::read_value(&mut msgpack.as_slice()).map_err(|_| unreadable())?;
    unpack(packed).ok_or_else(unreadable)
}

pub(super) fn encode(value: Value) -> Option<DynamicValue> {
    let mut msgpack = Vec::new();
    rmpv::encode::write_value(&mut msgpack, &pack(value)).ok()?;
    Some(DynamicValue { msgpack })
}

pub(super) fn decode_stored(raw: Option<RawState>) -> Result<Value> {
    serde_json::from_slice::<serde_json::Value>(&raw.unwrap_or_default().json)
        .map(Value::from)
        .map_err(|_| unreadable())
}

pub(super) fn encode_identity(identity: Value) -> Identity {
    Identity {
        data: encode(identity),
    }
}

pub(super) fn encode_time(time: SystemTime) -> Timestamp {
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    Timestamp {
        seconds: since_epoch.as_secs().cast_signed(),
        nanos: since_epoch.subsec_nanos().cast_signed(),
    }
}

/// It may hold a secret, so it does not get the derived `Debug`.
impl fmt::Debug for DynamicValue {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("DynamicValue(hidden)")
    }
}

pub(super) fn schemas(dispatcher: &Dispatcher) -> wire::Schemas {
    wire::Schemas {
        provider: Some(schema(&dispatcher.provider.schema)),
        resources: schemas_by_name(&dispatcher.resources, resource_schema),
        data_sources: schemas_by_name(&dispatcher.data_sources, schema),
        ephemeral_resources: schemas_by_name(&dispatcher.ephemerals, schema),
        capabilities: Some(wire::Capabilities {
            plan_destroy: true,
            get_provider_schema_optional: true,
            move_resource_state: true,
        }),
    }
}

pub(super) fn identity_schemas(dispatcher: &Dispatcher) -> wire::IdentitySchemas {
    let mut schemas = BTreeMap::new();
    for resource in &dispatcher.resources {
        let Schema { name, identity, .. } = &resource.schema;
        if !identity.is_empty() {
            schemas.insert((*name).to_owned(), identity_schema(identity));
        }
    }
    wire::IdentitySchemas { schemas }
}

pub(super) fn diagnostics(diagnostics: Diagnostics) -> Vec<wire::Diagnostic> {
    diagnostics.into_vec().into_iter().map(diagnostic).collect()
}

pub(super) fn path(names: &[Name]) -> wire::AttributePath {
    let step = |name: &Name| Step {
        selector: Some(Selector::AttributeName(name.to_string())),
    };
    wire::AttributePath {
        steps: names.iter().map(step).collect(),
    }
}

fn unpack(packed: Packed) -> Option<Value> {
    Some(match packed {
        Packed::Nil => Value::Null,
        Packed::Ext(..) => Value::Unknown,
        Packed::Boolean(flag) => Value::Bool(flag),
        Packed::Integer(number) => match number.as_i64() {
            Some(whole) => Value::Number(whole),
            None => Value::Fraction(number.to_string()),
        },
        Packed::F32(_) | Packed::F64(_) => Value::Fraction(packed.to_string()),
        Packed::String(text) => Value::String(text.into_str()?),
        Packed::Binary(_) => return None,
        Packed::Array(mut items) => match &mut items[..] {
            // Only the type of a dynamic value is sent as bytes.
            [Packed::Binary(type_json), value] => Value::Dynamic {
                type_json: String::from_utf8(take(type_json)).ok()?,
                value: Box::new(unpack(replace(value, Packed::Nil))?),
            },
            _ => Value::List(items.into_iter().map(unpack).collect::<Option<_>>()?),
        },
        Packed::Map(entries) => {
            let mut map = BTreeMap::new();
            for (key, value) in entries {
                map.insert(key.as_str()?.to_owned(), unpack(value)?);
            }
            Value::Map(map)
        }
    })
}

fn pack(value: Value) -> Packed {
    match value {
        Value::Null => Packed::Nil,
        Value::Unknown => Packed::Ext(0, vec![0]),
        Value::Bool(flag) => flag.into(),
        Value::Number(number) => number.into(),
        Value::Fraction(text) | Value::String(text) => text.into(),
        Value::List(items) => Packed::Array(items.into_iter().map(pack).collect()),
        Value::Dynamic { type_json, value } => {
            Packed::Array(vec![Packed::Binary(type_json.into()), pack(*value)])
        }
        Value::Map(entries) => Packed::Map(
            entries
                .into_iter()
                .map(|(key, value)| (key.into(), pack(value)))
                .collect(),
        ),
    }
}

fn unreadable() -> Diagnostic {
    Diagnostic::error(
        "cannot decode a value from the CLI",
        "Text must be UTF-8. For bytes, use inline_content_base64.",
    )
}

fn diagnostic(diagnostic: Diagnostic) -> wire::Diagnostic {
    let severity = if diagnostic.is_error {
        Severity::Error
    } else {
        Severity::Warning
    };
    let has_path = !diagnostic.path.is_empty();
    wire::Diagnostic {
        severity: severity.into(),
        attribute: has_path.then(|| path(&diagnostic.path)),
        summary: diagnostic.summary,
        detail: diagnostic.detail,
    }
}

fn identity_schema(names: &[Name]) -> wire::IdentitySchema {
    let attribute = |(index, name): (usize, &Name)| wire::IdentityAttribute {
        name: name.to_string(),
        r#type: json_type(&Kind::String).to_string().into(),
        required_for_import: index == 0,
        optional_for_import: index > 0,
        description: format!("The resource's `{name}`."),
    };
    wire::IdentitySchema {
        version: 0,
        attributes: names.iter().enumerate().map(attribute).collect(),
    }
}

fn schemas_by_name<T: ?Sized>(
    blocks: &[Registered<T>],
    describe: fn(&Schema) -> wire::Schema,
) -> BTreeMap<String, wire::Schema> {
    blocks
        .iter()
        .map(|block| (block.schema.name.to_owned(), describe(&block.schema)))
        .collect()
}

/// Even a null has a type, and a change of it would be planned as an update. Only if a dynamic
/// attribute counts as computed may the plan keep the prior null.
fn resource_schema(resource: &Schema) -> wire::Schema {
    let mut described = schema(resource);
    described.version = SCHEMA_VERSION;
    let attributes = described.block.iter_mut().flat_map(|it| &mut it.attributes);
    for (described, declared) in attributes.zip(&resource.attributes) {
        described.computed |= declared.is_dynamic;
    }
    described
}

fn schema(schema: &Schema) -> wire::Schema {
    let block = wire::Block {
        attributes: schema.attributes.iter().map(attribute).collect(),
        description: schema.description.to_owned(),
        description_kind: wire::StringKind::Markdown.into(),
    };
    wire::Schema {
        version: 0,
        block: Some(block),
    }
}

fn attribute(attribute: &Attribute) -> wire::Attribute {
    let nested_type = nested_type(&attribute.kind).filter(|_| !attribute.is_dynamic);
    // The protocol takes either a nested type or a plain one.
    let plain_type = match nested_type {
        Some(_) => String::new(),
        None if attribute.is_dynamic => json!("dynamic").to_string(),
        None => json_type(&attribute.kind).to_string(),
    };
    wire::Attribute {
        name: attribute.name.to_owned(),
        r#type: plain_type.into(),
        nested_type,
        description: attribute.description.to_owned(),
        description_kind: wire::StringKind::Markdown.into(),
        required: attribute.presence == Presence::Required,
        optional: attribute.presence == Presence::Optional,
        computed: attribute.presence == Presence::Computed,
        sensitive: attribute.sensitive,
        write_only: attribute.write_only,
    }
}

fn nested_type(kind: &Kind) -> Option<wire::NestedType> {
    let attributes = kind.nested_attributes()?;
    let nesting = match kind {
        Kind::Map(_) => Nesting::Map,
        Kind::List(_) => Nesting::List,
        Kind::Set(_) => Nesting::Set,
        _ => Nesting::Single,
    };
    Some(wire::NestedType {
        attributes: attributes.iter().map(attribute).collect(),
        nesting: nesting.into(),
    })
}

/// A type in Terraform's JSON notation, such as `["map","string"]`.
fn json_type(kind: &Kind) -> serde_json::Value {
    match kind {
        Kind::String => json!("string"),
        Kind::Bool => json!("bool"),
        Kind::Number => json!("number"),
        Kind::Map(element) => json!(["map", json_type(element)]),
        Kind::List(element) => json!(["list", json_type(element)]),
        Kind::Set(element) => json!(["set", json_type(element)]),
        Kind::Object(attributes) => {
            let types: BTreeMap<_, _> = attributes
                .iter()
                .map(|attribute| (attribute.name, json_type(&attribute.kind)))
                .collect();
            json!(["object", types])
        }
    }
}
