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
        text += &self.tables("## Schema", &self.schema.attributes);
        if let [required, optional @ ..] = &self.schema.identity[..] {
            text += &format!("\n## Identity\n\n`{required}`");
            for name in optional {
                text += &format!(", and optionally `{name}`");
            }
            text += ".\n";
        }
        text
    }

    /// The table of `attributes`, and then one for each that has nested attributes.
    fn tables(&self, heading: &str, attributes: &[Attribute]) -> String {
        let mut text = format!("\n{heading}\n\n");
        text += "| Attribute | Type | Description |\n| --- | --- | --- |\n";
        text.extend(attributes.iter().filter(|it| !is_refused(it)).map(row));
        for attribute in attributes {
            if let Some(nested) = attribute.kind.nested_attributes() {
                text += &self.nested_tables(attribute.name, nested);
            }
        }
        text
    }

    /// A resource's endpoint blocks list only what differs from the provider's.
    fn nested_tables(&self, name: &str, attributes: &[Attribute]) -> String {
        let heading = format!("### Nested schema for `{name}`");
        let shared_block = self.shared.iter().find(|shared| shared.name == name);
        let Some(shared) = shared_block.and_then(|block| block.kind.nested_attributes()) else {
            return self.tables(&heading, attributes);
        };
        let shared_rows: Vec<String> = shared.iter().map(row).collect();
        let mut own = attributes.to_vec();
        own.retain(|attribute| !shared_rows.contains(&row(attribute)));
        let link = format!("[the provider's](../index.md#nested-schema-for-{name})");
        let mut intro = format!("The same as {link}");
        let left_out: Vec<String> = own
            .iter()
            .filter(|attribute| is_refused(attribute) && attribute.sensitive)
            .map(|attribute| format!("`{}`", attribute.name))
            .collect();
        if !left_out.is_empty() {
            intro += &format!(
                ", without {}. Those go into the provider's [`credentials`](../index.md#other-hosts)",
                left_out.join(", ")
            );
        }
        self.tables(&format!("{heading}\n\n{intro}. These differ:"), &own)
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
