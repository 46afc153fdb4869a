//! Checks that the reference in `docs/` matches the schema.
//!
//! `BLESS=1 cargo test --workspace reference` rewrites it. On each page, the text from the first
//! `##` heading to the marker is written by hand. The rest comes from here.

use std::path::Path;

use crate::framework::{Attribute, Kind, Presence, Schema};

const MARKER: &str = "<!-- From here on, this page is generated from the schema. -->";

struct Page<'a> {
    /// Below `docs/`.
    path: String,
    kind: &'static str,
    schema: &'a Schema,
    /// The provider's attributes. A page does not repeat what it shares with them.
    shared: &'a [Attribute],
}

#[test]
fn the_reference_matches_the_schema() {
    let dispatcher = crate::provider::dispatcher();
    let provider = &dispatcher.provider.schema;
    let page = |directory: &str, kind, schema| Page::new(directory, kind, schema, provider);

    let mut pages = vec![Page {
        path: "index.md".to_owned(),
        kind: "Provider",
        schema: provider,
        shared: &[],
    }];
    for resource in &dispatcher.resources {
        pages.push(page("resources", "Resource", &resource.schema));
    }
    for data_source in &dispatcher.data_sources {
        pages.push(page("data-sources", "Data Source", &data_source.schema));
    }
    for ephemeral in &dispatcher.ephemerals {
        pages.push(page(
            "ephemeral-resources",
            "Ephemeral Resource",
            &ephemeral.schema,
        ));
    }
    for page in pages {
        page.check();
    }
}

impl<'a> Page<'a> {
    fn new(directory: &str, kind: &'static str, schema: &'a Schema, provider: &'a Schema) -> Self {
        let name = schema.name.trim_start_matches("remotefs_");
        Self {
            path: format!("{directory}/{name}.md"),
            kind,
            schema,
            shared: &provider.attributes,
        }
    }

    fn check(&self) {
        let name = &self.path;
        let path = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../docs")
            .join(name);
        let current =
            std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("docs/{name}: {error}"));
        let expected = self.render(hand_written_part(&current));
        if std::env::var_os("BLESS").is_some() {
            std::fs::write(&path, expected).unwrap();
        } else {
            assert!(
                current == expected,
                "docs/{name} is out of date; run `BLESS=1 cargo test --workspace reference`"
            );
        }
    }

    fn render(&self, hand_written: &str) -> String {
        let title = format!("{} ({})", self.schema.name, self.kind);
        let mut text = format!("---\npage_title: \"{title}\"\n---\n\n# {title}\n\n");
        text += &format!("{}\n{hand_written}{MARKER}\n", self.schema.description);
        text += &self.tables("## Schema", &self.schema.attributes, &mut Vec::new());
        if let [required, optional @ ..] = &self.schema.identity[..] {
            text += &format!("\n## Identity\n\n`{required}`");
            for name in optional {
                text += &format!(", and optionally `{name}`");
            }
            text += ".\n";
        }
        text
    }

    /// The table of `attributes`, and then one for each that has nested attributes. A resource's
    /// endpoint blocks are described on the provider's page, and so is each of their keys, once.
    fn tables(&self, heading: &str, attributes: &[Attribute], listed: &mut Vec<String>) -> String {
        let (mut rows, mut repeated, mut nested) = (String::new(), Vec::new(), Vec::new());
        for attribute in attributes.iter().filter(|it| !is_refused(it)) {
            let name = attribute.name;
            if self.shared.iter().any(|shared| shared.name == name) {
                rows += &format!(
                    "| `{name}` | object | [Another host](../index.md#other-hosts) than the provider's. |\n"
                );
                continue;
            }
            let row = row(attribute);
            if self.shared.is_empty() && listed.contains(&row) {
                repeated.push(format!("`{name}`"));
                continue;
            }
            rows += &row;
            listed.push(row);
            nested.extend(attribute.kind.nested_attributes().map(|it| (name, it)));
        }
        let mut text = format!("\n{heading}\n");
        if !rows.is_empty() {
            text += &format!("\n| Attribute | Type | Description |\n| --- | --- | --- |\n{rows}");
        }
        if !repeated.is_empty() {
            text += &format!("\nAs above: {}.\n", repeated.join(", "));
        }
        for (name, attributes) in nested {
            text += &self.tables(
                &format!("### Nested schema for `{name}`"),
                attributes,
                listed,
            );
        }
        text
    }
}

fn hand_written_part(page: &str) -> &str {
    let before_marker = page.split(MARKER).next().unwrap_or_default();
    match before_marker.find("\n## ") {
        Some(start) => &before_marker[start..],
        None => "\n",
    }
}

fn is_refused(attribute: &Attribute) -> bool {
    attribute.presence == Presence::Refused
}

fn row(attribute: &Attribute) -> String {
    let mut kind = type_name(&attribute.kind);
    kind += match attribute.presence {
        Presence::Required => ", required",
        Presence::Computed => ", read-only",
        Presence::Optional | Presence::Refused => "",
    };
    if attribute.write_only {
        kind += ", write-only";
    }
    if attribute.sensitive {
        kind += ", sensitive";
    }
    format!(
        "| `{}` | {kind} | {} |\n",
        attribute.name, attribute.description
    )
}

fn type_name(kind: &Kind) -> String {
    match kind {
        Kind::String => "string".to_owned(),
        Kind::Bool => "bool".to_owned(),
        Kind::Number => "number".to_owned(),
        Kind::Object(_) => "object".to_owned(),
        Kind::Map(element) => format!("map of {}s", type_name(element)),
        Kind::List(element) => format!("list of {}s", type_name(element)),
        Kind::Set(element) => format!("set of {}s", type_name(element)),
    }
}
