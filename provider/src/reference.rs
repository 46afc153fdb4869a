//! Keeps the reference in `docs/` true to the schema. `BLESS=1 cargo test reference` rewrites it.
//!
//! A page is written by hand between its front matter and the marker; the rest comes from here.

use std::path::Path;

use crate::framework::{Attribute, Kind, Presence, Schema};

const MARKER: &str = "<!-- From here on, this page is generated from the schema. -->";

#[test]
fn the_reference_matches_the_schema() {
    let host = crate::provider::host();
    let page = |folder: &str, schema: &Schema| {
        format!(
            "{folder}/{}.md",
            schema.name.trim_start_matches("remotefs_")
        )
    };
    let mut pages = vec![("index.md".to_owned(), "Provider", &host.provider.schema)];
    pages.extend(
        host.resources
            .iter()
            .map(|it| (page("resources", &it.schema), "Resource", &it.schema)),
    );
    pages.extend(
        host.data_sources
            .iter()
            .map(|it| (page("data-sources", &it.schema), "Data Source", &it.schema)),
    );
    pages.extend(host.ephemerals.iter().map(|it| {
        (
            page("ephemeral-resources", &it.schema),
            "Ephemeral Resource",
            &it.schema,
        )
    }));

    for (name, kind, schema) in pages {
        let path = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../docs")
            .join(&name);
        let present =
            std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("docs/{name}: {error}"));
        let written = present
            .split(MARKER)
            .next()
            .and_then(|it| it.get(it.find("\n## ")?..))
            .unwrap_or("\n");
        let title = format!("{} ({kind})", schema.name);
        let mut expected = format!(
            "---\npage_title: \"{title}\"\n---\n\n# {title}\n\n{}\n{written}{MARKER}\n",
            schema.description
        );
        table(
            "## Schema",
            &schema.attributes,
            &host.provider.schema,
            kind == "Provider",
            &mut expected,
        );
        if let [required, optional @ ..] = schema.identity {
            let optional: String = optional
                .iter()
                .map(|name| format!(", and optionally `{name}`"))
                .collect();
            expected += &format!("\n## Identity\n\n`{required}`{optional}.\n");
        }
        if std::env::var_os("BLESS").is_some() {
            std::fs::write(&path, expected).unwrap();
        } else {
            assert!(
                present == expected,
                "docs/{name} is out of date; run `BLESS=1 cargo test --workspace reference`"
            );
        }
    }
}

/// A resource's endpoint blocks list only what differs from the provider's.
fn table(
    heading: &str,
    attributes: &[Attribute],
    provider: &Schema,
    in_full: bool,
    page: &mut String,
) {
    let rows = |attributes: &[Attribute]| attributes.iter().map(row).collect::<Vec<_>>();
    *page += &format!(
        "\n{heading}\n\n| Attribute | Type | Description |\n| --- | --- | --- |\n{}",
        rows(attributes).concat()
    );
    for attribute in attributes {
        let Some(inner) = nested(attribute) else {
            continue;
        };
        let heading = format!("### Nested schema for `{}`", attribute.name);
        match provider
            .attributes
            .iter()
            .find(|it| it.name == attribute.name && !in_full)
            .and_then(nested)
        {
            None => table(&heading, inner, provider, in_full, page),
            Some(shared) => {
                let own: Vec<Attribute> = inner
                    .iter()
                    .filter(|it| !rows(shared).contains(&row(it)))
                    .cloned()
                    .collect();
                let link = format!(
                    "[the provider's](../index.md#nested-schema-for-{})",
                    attribute.name
                );
                table(
                    &format!("{heading}\n\nThe same as {link}, except:"),
                    &own,
                    provider,
                    in_full,
                    page,
                );
            }
        }
    }
}

fn row(it: &Attribute) -> String {
    let kind = type_name(&it.kind);
    let notes = [
        (it.presence == Presence::Required, ", required"),
        (it.presence == Presence::Computed, ", read-only"),
        (it.write_only, ", write-only"),
        (it.sensitive, ", sensitive"),
    ];
    let notes: String = notes
        .into_iter()
        .filter_map(|(applies, note)| applies.then_some(note))
        .collect();
    format!("| `{}` | {kind}{notes} | {} |\n", it.name, it.description)
}

fn nested(attribute: &Attribute) -> Option<&[Attribute]> {
    attribute.kind.nested_attributes()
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
