//! Schemas and diagnostics in their wire form.

use std::collections::BTreeMap;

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

fn attribute(it: &Attribute) -> wire::Attribute {
    let nested = |nesting: Nesting, inner: &[Attribute]| {
        (
            "",
            Some(wire::NestedType {
                attributes: inner.iter().map(attribute).collect(),
                nesting: nesting.into(),
            }),
        )
    };
    let (json_type, nested_type) = match &it.kind {
        Kind::String => (STRING, None),
        Kind::Bool => (r#""bool""#, None),
        Kind::Number => (r#""number""#, None),
        Kind::StringMap => (r#"["map","string"]"#, None),
        Kind::Object(inner) => nested(Nesting::Single, inner),
        Kind::ObjectMap(inner) => nested(Nesting::Map, inner),
        Kind::ObjectList(inner) => nested(Nesting::List, inner),
    };
    wire::Attribute {
        name: it.name.to_owned(),
        r#type: json_type.into(),
        nested_type,
        description: it.description.to_owned(),
        description_kind: wire::StringKind::Markdown.into(),
        required: it.presence == Presence::Required,
        optional: it.presence == Presence::Optional,
        computed: it.presence == Presence::Computed,
        sensitive: it.sensitive,
        write_only: it.write_only,
    }
}
