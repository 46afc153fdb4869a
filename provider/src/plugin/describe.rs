//! Schemas and diagnostics in their wire form.

use std::collections::BTreeMap;

use serde_json::json;

use super::wire;
use super::wire::attribute_path::{Step, step::Selector};
use super::wire::diagnostic::Severity;
use super::wire::nested_type::Nesting;
use crate::framework::{Attribute, Diagnostic, Diagnostics, Host, Kind, Part, Presence, Schema};

const STRING: &str = r#""string""#;

pub(super) fn schemas(host: &Host) -> wire::Schemas {
    wire::Schemas {
        provider: Some(schema(&host.provider.schema)),
        resources: by_name(&host.resources),
        data_sources: by_name(&host.data_sources),
        ephemeral_resources: by_name(&host.ephemerals),
        capabilities: Some(wire::Capabilities {
            plan_destroy: true,
            get_provider_schema_optional: true,
            move_resource_state: true,
        }),
    }
}

pub(super) fn identity_schemas(host: &Host) -> wire::IdentitySchemas {
    let attribute = |(index, name): (usize, &&str)| wire::IdentityAttribute {
        name: (*name).to_owned(),
        r#type: STRING.into(),
        required_for_import: index == 0,
        optional_for_import: index > 0,
        description: format!("The resource's `{name}`."),
    };
    let identity = |schema: &Schema| {
        let attributes = schema.identity.iter().enumerate().map(attribute).collect();
        (
            schema.name.to_owned(),
            wire::IdentitySchema {
                version: 0,
                attributes,
            },
        )
    };
    let schemas = host
        .resources
        .iter()
        .map(|part| &part.schema)
        .filter(|schema| !schema.identity.is_empty());
    wire::IdentitySchemas {
        schemas: schemas.map(identity).collect(),
    }
}

pub(super) fn diagnostics(notes: Diagnostics) -> Vec<wire::Diagnostic> {
    let diagnostic = |it: Diagnostic| wire::Diagnostic {
        severity: if it.is_error {
            Severity::Error
        } else {
            Severity::Warning
        }
        .into(),
        attribute: (!it.path.is_empty()).then(|| path(&it.path)),
        summary: it.summary,
        detail: it.detail,
    };
    notes.into_vec().into_iter().map(diagnostic).collect()
}

pub(super) fn path(names: &[&str]) -> wire::AttributePath {
    let step = |name: &&str| Step {
        selector: Some(Selector::AttributeName((*name).to_owned())),
    };
    wire::AttributePath {
        steps: names.iter().map(step).collect(),
    }
}

fn by_name<T: ?Sized>(parts: &[Part<T>]) -> BTreeMap<String, wire::Schema> {
    parts
        .iter()
        .map(|part| (part.schema.name.to_owned(), schema(&part.schema)))
        .collect()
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
    let nested_type = nested_type(&attribute.kind);
    // The protocol takes either a nested type or a plain one.
    let plain_type = match nested_type {
        Some(_) => String::new(),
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
