//! Schemas and diagnostics in their wire form.

use std::collections::BTreeMap;

use serde_json::json;

use super::wire;
use super::wire::attribute_path::{Step, step::Selector};
use super::wire::diagnostic::Severity;
use super::wire::nested_type::Nesting;
use crate::framework::{
    Attribute, Diagnostic, Diagnostics, Dispatcher, Kind, Name, Presence, Registered,
    SCHEMA_VERSION, Schema,
};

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
