//! Checks that the layers of the server and of the provider import only from below.

use std::fs;
use std::path::{Path, PathBuf};

use davkeep_tests::{names, repository};

/// From the top down. A layer may import from its own line, and from the lines below it.
const SERVER: &[&[&str]] = &[
    &["server"],
    &["net"],
    &["routes"],
    &["intercept"],
    &["http"],
    &["files"],
    &[
        "locks",
        "links",
        "enrolments",
        "reports",
        "history",
        "audit",
    ],
    &["access"],
    &["config", "state", "store"],
    &["error"],
];
const PROVIDER: &[&[&str]] = &[
    &["plugin"],
    &["resource"],
    &["endpoint"],
    &["framework"],
    &["remote"],
];

#[test]
fn the_layers_of_the_server_import_only_from_below() {
    assert_in_order("server", SERVER);
}

#[test]
fn every_folder_of_the_server_is_a_layer() {
    let sources = repository().join("server/src");
    for name in names(&sources) {
        let is_known = name == "bin" || SERVER.concat().contains(&name.as_str());
        assert!(
            is_known || sources.join(&name).is_file(),
            "give server/src/{name} a place in tests/layout.rs"
        );
    }
}

#[test]
fn the_layers_of_the_provider_import_only_from_below() {
    assert_in_order("provider", PROVIDER);
    assert_imports_none("provider", "framework", &["remote"]);
    assert_imports_none("provider", "plugin", &["resource", "endpoint", "remote"]);
}

#[test]
fn the_server_and_the_provider_do_not_depend_on_each_other() {
    for (package, other) in [
        ("server", "terraform-provider-remotefs"),
        ("provider", "davkeep"),
    ] {
        let manifest = fs::read_to_string(repository().join(package).join("Cargo.toml")).unwrap();
        let mut keys = manifest.lines().map(|line| line.split(['.', ' ']).next());
        assert!(!keys.any(|key| key == Some(other)), "{package} has {other}");
    }
}

fn assert_in_order(package: &str, lines: &[&[&str]]) {
    for (index, line) in lines.iter().enumerate() {
        for layer in *line {
            assert_imports_none(package, layer, &lines[..index].concat());
        }
    }
}

fn assert_imports_none(package: &str, layer: &str, forbidden: &[&str]) {
    let files = files_of(&repository().join(package).join("src").join(layer));
    assert!(!files.is_empty(), "{package} has no layer `{layer}`");
    for file in files {
        for name in imports(&fs::read_to_string(&file).unwrap()) {
            assert!(
                !forbidden.contains(&name.as_str()),
                "`{layer}` may not import `{name}`, but {} does",
                file.display()
            );
        }
    }
}

/// `MODULE.rs`, and all that is below the folder `MODULE`.
fn files_of(module: &Path) -> Vec<PathBuf> {
    let mut files = vec![module.with_extension("rs")];
    files.retain(|file| file.is_file());
    for entry in fs::read_dir(module).into_iter().flatten() {
        files.extend(files_of(&entry.unwrap().path()));
    }
    files
}

/// Each NAME of `crate::NAME` and `crate::{NAME, NAME::Item}`, outside comments.
fn imports(source: &str) -> Vec<String> {
    let is_code = |line: &&str| !line.trim_start().starts_with("//");
    let code: String = source.lines().filter(is_code).collect();
    let mut names = Vec::new();
    for rest in code.split("crate::").skip(1) {
        let paths = match rest.strip_prefix('{') {
            Some(list) => list.split(';').next().unwrap().split(',').collect(),
            None => vec![rest],
        };
        for path in paths {
            let is_in_name = |letter: &char| letter.is_alphanumeric() || *letter == '_';
            names.push(path.trim_start().chars().take_while(is_in_name).collect());
        }
    }
    names
}
